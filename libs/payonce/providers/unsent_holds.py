"""Stops a provider whose waiting payments may have been paid in a time that Payonce has lost."""

from payonce.providers.gate_store import lock_gate, save_gate
from payonce.runtime.database import Connection, execute, load_queries
from payonce.schemas.base import utc_now

SQL = load_queries("payonce.providers", "unsent_holds")


async def pause(connection: Connection, connector: str, paused_by: str) -> None:
    gate = await lock_gate(connection, connector)
    await save_gate(connection, connector, gate.hold(gate.held_by or paused_by))


async def hold_unsent(connection: Connection, connector: str, requested_by: str) -> None:
    """Pauses the provider, and has the processor turn its waiting payments into cases."""
    await pause(connection, connector, requested_by)
    await execute(connection, SQL["request"], connector=connector, requested_by=requested_by, now=utc_now())
