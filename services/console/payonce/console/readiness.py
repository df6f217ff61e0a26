"""Tells `/readyz` whether the console can serve its pages."""

from payonce.runtime.database import Database
from payonce.runtime.directory_store import is_current
from payonce.runtime.errors import Outage
from payonce.runtime.process import Process

_CHECK_EVERY_SECONDS = 2
_NO_RECOVERY = "Recovery is not running, or is catching up. The console cannot show or change cases."


def report_readiness(process: Process, database: Database) -> None:
    """The console is ready while it can check a sign-in, which needs Postgres and a caught-up directory.

    A stopped recovery is only a warning. If the console were not ready then, a load balancer would hide it
    during an incident, when operators need it to pause a connector.
    """

    async def check() -> None:
        try:
            async with database.connection() as connection:
                # This raises Fatal, and so stops the console, if a later release has migrated the database.
                await connection.execute("select require_format()")
                process.readiness["operator keys"] = await is_current(connection)
        except Outage:
            process.readiness["database"] = False
            process.warnings.pop("recovery", None)
            raise
        process.readiness["database"] = True
        if await is_running(database, "recovery"):
            process.warnings.pop("recovery", None)
        else:
            process.warnings["recovery"] = _NO_RECOVERY

    process.readiness["database"] = False
    process.keep_running("readiness", check, pause=_CHECK_EVERY_SECONDS)


async def is_running(database: Database, service: str) -> bool:
    """Whether a copy of the service is running and has caught up."""
    try:
        async with database.connection() as connection:
            await connection.execute(f"select {service}.require_open()")
    except Outage:
        return False
    return True
