"""Stores each connector's gate in Postgres, where every copy can see it."""

from collections.abc import Callable, Sequence
from datetime import datetime

from payonce.providers.gate import Gate
from payonce.providers.gate_rules import after_evidence, after_queries
from payonce.runtime.database import Connection, execute, fetch_all, fetch_value, load_queries, to_json
from payonce.runtime.directory_store import SQL as DIRECTORY_SQL
from payonce.runtime.directory_store import decision_time, save
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.directory import PasswordsRefused
from payonce.schemas.evidence import Evidence, PasswordResult
from payonce.schemas.requests import Kind

SQL = load_queries("payonce.providers", "gates")


async def read_gate(connection: Connection, connector: str) -> Gate:
    state = await fetch_value(connection, SQL["read"], connector=connector)
    return Gate.model_validate(state or {}).with_plausible_times(utc_now())


async def lock_gate(connection: Connection, connector: str) -> Gate:
    """Locks the gate until the transaction ends."""
    while (state := await fetch_value(connection, SQL["lock"], connector=connector)) is None:
        await execute(connection, SQL["add"], connector=connector)
    stored = Gate.model_validate(state)
    gate = stored.with_plausible_times(utc_now())
    if gate != stored:
        # A caller saves the gate only after making a call. The stored times would never allow that call.
        await save_gate(connection, connector, gate)
        log.warning("reset times that a wrong clock wrote to the gate", connector=connector)
    return gate


async def save_gate(connection: Connection, connector: str, gate: Gate) -> None:
    await execute(connection, SQL["save"], connector=connector, state=to_json(gate))


async def observe_evidence(
    connection: Connection, connector: str, evidence: Sequence[tuple[Kind, Evidence]], now: datetime
) -> None:
    """Updates the gate from evidence on `provider-result`. Each item comes with its payment's kind."""
    await _update(connection, connector, lambda gate: after_evidence(gate, evidence, now))


async def observe_queries(
    connection: Connection, connector: str, answers: Sequence[Evidence], now: datetime
) -> None:
    """Updates the gate from the answers that `Session.query` returned."""
    await _update(connection, connector, lambda gate: after_queries(gate, answers, now))


async def _update(connection: Connection, connector: str, change: Callable[[Gate], Gate]) -> None:
    """It locks the gate only if the gate would change, which is rare."""
    known = await read_gate(connection, connector)
    if change(known) != known:
        before = await lock_gate(connection, connector)
        await save_gate(connection, connector, after := change(before))
        await record_refused_passwords(connection, connector, before, after)


async def record_refused_passwords(connection: Connection, connector: str, before: Gate, after: Gate) -> None:
    """Tells the directory if the list changed. After a restore, more tries could get the account locked."""
    if before.password.refused.keys() != after.password.refused.keys():
        at = await decision_time(connection, "connector.passwords_refused", connector)
        await save(connection, [PasswordsRefused(id=connector, at=at, digests=tuple(after.password.refused))])


async def restore_refused_passwords(connection: Connection, connector: str) -> None:
    """Adds to the gate the refused passwords that only the directory knows."""
    gate, now = await lock_gate(connection, connector), utc_now()
    for row in await fetch_all(connection, DIRECTORY_SQL["refused_passwords"], connector=connector):
        gate = gate.after_password(PasswordResult(accepted=False, digest=row["digest"], called_at=now), now)
    await save_gate(connection, connector, gate)
