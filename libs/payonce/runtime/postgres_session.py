"""What Payonce assumes about Postgres.

Each new connection sets the settings that it can change, and checks the others.
"""

from typing import Any, NamedTuple

import psycopg
from psycopg.rows import class_row

from payonce.runtime.errors import Fatal

_OLDEST_VERSION = 16

# An administrator can change any of these defaults for the server, the database or a role.
_SETTINGS = {
    # Our transactions take a lock and then read. At a stricter isolation level, a transaction would read the
    # data as it was before it got the lock. It would miss what the lock's previous holder wrote, and could
    # charge one order twice.
    "default_transaction_isolation": "read committed",
    # Long work and long waits are normal, as in a reconciliation or a migration. Code that needs a limit
    # sets its own.
    "transaction_timeout": "0",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # How values are written as text.
    "client_encoding": "UTF8",
    "timezone": "UTC",
    "datestyle": "ISO, MDY",
    "intervalstyle": "postgres",
    "extra_float_digits": "1",
    "bytea_output": "hex",
    # What a statement means.
    "array_nulls": "on",
    "transform_null_equals": "off",
    "standard_conforming_strings": "on",
    "gin_fuzzy_search_limit": "0",
    "exit_on_error": "off",
    "jit": "off",  # compiling a query takes longer than running ours
}

# This statement skips any setting that the server does not have: transaction_timeout is new in Postgres 17.
# It changes synchronous_commit only if it is `off`, the only value that can lose a commit in a crash.
_SET = f"""
select set_config(name, value, false)
from (
    values {", ".join(f"('{name}', '{value}')" for name, value in _SETTINGS.items())},
           ('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'))
) as wanted (name, value)
where current_setting(name, true) is not null
"""

_DESCRIBE = """
select current_setting('server_version_num')::int / 10000 as version,
       current_setting('server_encoding') as encoding,
       exists (select from pg_settings where name = 'default_toast_compression' and 'lz4' = any(enumvals))
           as has_lz4,
       current_setting('fsync')::boolean as fsync,
       current_setting('session_replication_role') as replication_role
"""


class Server(NamedTuple):
    """The properties of the server that only a superuser could change. We can only check them."""

    version: int
    encoding: str
    has_lz4: bool
    fsync: bool
    replication_role: str


def check_server(server: Server) -> None:
    """Raises Fatal if the server is unsuitable. The message lists every problem and how to fix it."""
    problems = []
    if server.version < _OLDEST_VERSION:
        problems.append(
            f"The server is PostgreSQL {server.version}. Upgrade it to {_OLDEST_VERSION} or later."
        )
    if server.encoding != "UTF8":
        problems.append(
            f"The database's encoding is {server.encoding}, which is not safe for every payee's name. Create "
            "a database with `encoding 'UTF8' template template0`, and copy any data to it with pg_dump."
        )
    if not server.has_lz4:
        problems.append("The server was built without lz4. Install a build of PostgreSQL that has it.")
    if not server.fsync:
        problems.append(
            "The server has fsync off, so a power cut can lose or corrupt what was committed. "
            "Set `fsync = on` in its configuration and reload it."
        )
    if server.replication_role == "replica":
        problems.append(
            "session_replication_role is `replica`, which turns off the triggers that protect the ledger. "
            "Reset it on the server, database or role where it is set."
        )
    if problems:
        raise Fatal("Payonce cannot use this database. " + " ".join(problems))


def prepare_session(connection: psycopg.Connection[Any]) -> None:
    """Call it first on each new connection, which must be in autocommit mode."""
    connection.execute(_SET)
    [server] = connection.cursor(row_factory=class_row(Server)).execute(_DESCRIBE)
    check_server(server)


async def prepare_async_session(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(_SET)
    [server] = await (await connection.cursor(row_factory=class_row(Server)).execute(_DESCRIBE)).fetchall()
    check_server(server)
