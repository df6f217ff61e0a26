"""How the outcomes of calls change a connector's gate. This module does no I/O."""

from collections.abc import Sequence
from datetime import datetime

from payonce.providers.findings import Reason
from payonce.providers.gate import Gate, direction_of
from payonce.schemas.evidence import Evidence, Outcome, Source
from payonce.schemas.requests import Kind

# Evidence that is older than this comes from a backlog or from a replay after a restore. It does not show how
# the provider is doing now.
_RECENT_SECONDS = 10


def after_evidence(gate: Gate, evidence: Sequence[tuple[Kind, Evidence]], now: datetime) -> Gate:
    """Updates the gate with evidence from `provider-result`. Each item comes with its payment's kind."""
    for _, one in evidence:
        # A wrong password stays wrong, so this counts however old the evidence is.
        if one.password:
            gate = gate.after_password(one.password, now)

    # Queries are left out, because the code that makes a query reports it through `after_queries`.
    recent = [
        (kind, one)
        for kind, one in evidence
        if one.source in (Source.REPLY, Source.CALLBACK) and (now - one.at).total_seconds() < _RECENT_SECONDS
    ]
    replies = [(kind, one) for kind, one in recent if one.source is Source.REPLY]
    # If a copy gave up its claim, it made no call. That says nothing about the provider.
    gate = gate.after_calls([_answered(one) for _, one in replies if one.reason != Reason.LEASE_OVER], now)
    for direction in {
        direction_of(kind) for kind, one in replies if _answered(one) and not one.pause_seconds
    }:
        gate = gate.after_accepted(direction, now)

    for kind, one in recent:
        # A refused password starts no pause, because the password guard already stops its calls. A pause
        # would also stop a copy that has the right password.
        if one.pause_seconds and (one.password is None or one.password.accepted):
            # A throttle pauses all calls, because they share the provider's rate limit. A fault of ours
            # pauses only the direction in which it was seen.
            paused = "submits" if one.reason == Reason.THROTTLED else direction_of(kind)
            gate = gate.pause(paused, min(one.at, now), one.pause_seconds, one.reason)
    return gate


def after_queries(gate: Gate, answers: Sequence[Evidence], now: datetime) -> Gate:
    """Updates the gate with the answers to queries. A failed or throttled query stops only queries."""
    gate = gate.after_calls(map(_answered, answers), now, queries=True)
    for one in answers:
        if one.pause_seconds:
            gate = gate.pause("queries", min(one.at, now), one.pause_seconds, one.reason)
    return gate


def _answered(call: Evidence) -> bool:
    # For a query, "unknown" counts as an answer: the provider is working, but does not know the result yet.
    silent = call.outcome is Outcome.UNKNOWN and call.source is Source.REPLY
    return not silent and call.outcome is not Outcome.NOT_SENT
