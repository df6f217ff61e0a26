"""Each provider's gate, kept where every copy sees it."""

from collections.abc import Callable, Sequence
from datetime import datetime

from payonce.providers.gate import Gate
from payonce.providers.gate_rules import after_evidence, after_queries
from payonce.runtime.database import Connection, execute, fetch_value, load_queries, to_json
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence
from payonce.schemas.requests import Kind

SQL = load_queries("payonce.providers", "gates")


async def read_gate(connection: Connection, connector: str) -> Gate:
    state = await fetch_value(connection, SQL["read"], connector=connector)
    return Gate.model_validate(state or {}).healed(utc_now())


async def lock_gate(connection: Connection, connector: str) -> Gate:
    """Holds the gate until the transaction ends."""
    while (state := await fetch_value(connection, SQL["lock"], connector=connector)) is None:
        await execute(connection, SQL["add"], connector=connector)
    stored = Gate.model_validate(state)
    gate = stored.healed(utc_now())
    if gate != stored:
        # Saved here, because a caller saves only after a call, and no call is earned until this is saved.
        await save_gate(connection, connector, gate)
        log.warning("reset times that a wrong clock wrote to the gate", connector=connector)
    return gate


async def save_gate(connection: Connection, connector: str, gate: Gate) -> None:
    await execute(connection, SQL["save"], connector=connector, state=to_json(gate))


async def observe_evidence(
    connection: Connection, connector: str, evidence: Sequence[tuple[Kind, Evidence]], now: datetime
) -> None:
    """Tells the gate what came on `provider-result`, each with the kind of its payment."""
    await _update(connection, connector, lambda gate: after_evidence(gate, evidence, now))


async def observe_queries(
    connection: Connection, connector: str, answers: Sequence[Evidence], now: datetime
) -> None:
    """Tells the gate what `Session.query` returned."""
    await _update(connection, connector, lambda gate: after_queries(gate, answers, now))


async def _update(connection: Connection, connector: str, change: Callable[[Gate], Gate]) -> None:
    """Locks the gate only if it changes, which is rare."""
    known = await read_gate(connection, connector)
    if change(known) != known:
        await save_gate(connection, connector, change(await lock_gate(connection, connector)))
