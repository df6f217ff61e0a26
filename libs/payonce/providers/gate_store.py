"""Each provider's gate, kept where every copy sees it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from payonce.providers.findings import Reason
from payonce.providers.gate import Gate
from payonce.runtime.database import Connection, execute, fetch_value, load_queries, to_json
from payonce.schemas.evidence import Evidence, Outcome, Source

SQL = load_queries("payonce.providers", "gates")

# A backlog, or a replay after a restore, is no news about the provider.
_NEWS_SECONDS = 10


async def read_gate(connection: Connection, provider: str) -> Gate:
    return Gate.model_validate(await fetch_value(connection, SQL["read"], provider=provider) or {})


async def lock_gate(connection: Connection, provider: str) -> Gate:
    """Holds the gate until the transaction ends."""
    while (state := await fetch_value(connection, SQL["lock"], provider=provider)) is None:
        await execute(connection, SQL["add"], provider=provider)
    return Gate.model_validate(state)


async def save_gate(connection: Connection, provider: str, gate: Gate) -> None:
    await execute(connection, SQL["save"], provider=provider, state=to_json(gate))


async def observe(
    connection: Connection,
    provider: str,
    evidence: Sequence[Evidence],
    now: datetime,
    *,
    queries: bool = False,
) -> None:
    """Tells the gate how calls went. Locks it only if that changes it, which is rare."""
    known = await read_gate(connection, provider)
    if _after(known, evidence, now, queries) != known:
        locked = await lock_gate(connection, provider)
        await save_gate(connection, provider, _after(locked, evidence, now, queries))


def _after(gate: Gate, evidence: Sequence[Evidence], now: datetime, queries: bool) -> Gate:
    # Recovery reports its own queries as their round ends, which the slowest of them may hold up.
    news = [one for one in evidence if queries or (now - one.at).total_seconds() < _NEWS_SECONDS]
    # A claim that its holder gave up says nothing about the provider.
    calls = [one for one in news if one.source is not Source.CALLBACK and one.reason != Reason.LEASE_OVER]
    gate = gate.after_calls(map(_answered, calls), now, queries=queries)
    for one in news:
        if one.pause_seconds:
            until = min(one.at, now) + timedelta(seconds=one.pause_seconds)
            if one.pause_scope and not queries:
                gate = gate.pause_outgoing(until, one.reason)
            else:
                gate = gate.pause(until, one.reason, queries=queries)
    return gate


def _answered(call: Evidence) -> bool:
    # To a query, "unknown" is an answer: the provider is there, and does not know yet.
    silent = call.outcome is Outcome.UNKNOWN and call.source is Source.REPLY
    return not silent and call.outcome is not Outcome.NOT_SENT
