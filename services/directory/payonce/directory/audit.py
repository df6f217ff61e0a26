"""The audit log: who did what."""

from payonce.runtime.database import Connection, execute


async def audit(
    connection: Connection, operator: str, action: str, subjects: list[str], detail: str | None = None
) -> None:
    await execute(connection, _SQL, operator=operator, action=action, subjects=subjects, detail=detail)


_SQL = """insert into audit (operator, action, subject, detail)
select %(operator)s, %(action)s, unnest(%(subjects)s::text[]), %(detail)s"""
