"""Pauses and resumes a connector, and starts a restore hold.

The gate enforces a pause. Every change is also recorded in the directory, so that it survives a restore.
Call these functions inside a transaction.
"""

from payonce.providers.gate import Gate
from payonce.providers.gate_store import lock_gate, record_refused_passwords, save_gate
from payonce.runtime.database import Connection, execute, fetch_one, load_queries
from payonce.runtime.directory_store import decision_time, save
from payonce.schemas.base import utc_now
from payonce.schemas.directory import PauseSet

SQL = load_queries("payonce.providers", "unsent_holds")


async def pause(connection: Connection, connector: str, paused_by: str, *, take_over: bool = False) -> Gate:
    """If the connector is already paused, it keeps the earlier name unless `take_over` is set."""
    gate = await lock_gate(connection, connector)
    recorded = await fetch_one(connection, SQL["recorded_pause"], connector=connector) or {}
    gate = gate.pause_by_operator(paused_by if take_over else gate.held_by or paused_by)
    return await _save_pause(connection, connector, gate, recorded.get("restore_hold_by"))


async def resume(connection: Connection, connector: str) -> Gate:
    gate = await lock_gate(connection, connector)
    resumed = gate.resume(utc_now())
    await record_refused_passwords(connection, connector, gate, resumed)
    return await _save_pause(connection, connector, resumed, restore_hold_by=None)


async def hold_unsent(connection: Connection, connector: str, requested_by: str) -> None:
    """Pauses the connector, and has the processor turn its waiting payments into cases.

    Those payments may have been paid during a time that both Postgres and Kafka have lost.
    """
    gate = await lock_gate(connection, connector)
    await _save_pause(
        connection, connector, gate.pause_by_operator(gate.held_by or requested_by), requested_by
    )
    await execute(connection, SQL["request"], connector=connector, requested_by=requested_by, now=utc_now())


async def enforce_recorded_pause(connection: Connection, connector: str) -> None:
    """Makes the gate agree with the directory, which may have learned of a later pause or resume."""
    gate = await lock_gate(connection, connector)
    if not (recorded := await fetch_one(connection, SQL["recorded_pause"], connector=connector)):
        return
    if (paused_by := recorded["paused_by"]) != gate.held_by:
        await save_gate(
            connection, connector, gate.pause_by_operator(paused_by) if paused_by else gate.resume(utc_now())
        )
    if requested_by := recorded["restore_hold_by"]:
        hold = {"requested_by": requested_by, "requested_at": recorded["at"], "now": utc_now()}
        await execute(connection, SQL["restore"], connector=connector, **hold)


async def _save_pause(
    connection: Connection, connector: str, gate: Gate, restore_hold_by: str | None
) -> Gate:
    await save_gate(connection, connector, gate)
    at = await decision_time(connection, "connector.pause_set", connector)
    record = PauseSet(id=connector, at=at, paused_by=gate.held_by, restore_hold_by=restore_hold_by)
    await save(connection, [record])
    return gate
