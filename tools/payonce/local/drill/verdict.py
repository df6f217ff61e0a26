"""Counts the damage. The simulators say what money moved, and the clients say what they were told."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple

from payonce.schemas.base import Model
from payonce.schemas.payments import FINAL, Status

Wallet = tuple[str, str]  # its id and currency

# The kinds of difference by which reconciliation says that money moved but is not booked.
_NOT_BOOKED = ("moved_not_booked", "ambiguous_line")


@dataclass
class SentPayment:
    """A payment as its client knows it."""

    # At most one of the payments with the same intent may be made. Two taps on one button share an intent.
    intent: str
    wallet: Wallet
    change_minor: int  # what it does to the wallet; positive for a collection
    accepted: bool = False
    statuses_seen: set[tuple[int, str]] = field(default_factory=set)  # final ones: (version, status)


class Movement(NamedTuple):
    payment_id: str
    change_minor: int
    at: float = 0


class Balance(NamedTuple):
    posted_minor: int
    pending_minor: int = 0


class ReportedDifference(NamedTuple):
    """The part of a reconciliation's difference that the drill needs."""

    kind: str
    payment_id: str | None


@dataclass(frozen=True)
class Facts:
    """Everything known once the stack is at rest."""

    # From the clients.
    orders: Mapping[str, SentPayment]
    deposits_minor: Mapping[Wallet, int]
    # From the simulators.
    movements: Sequence[Movement]
    lied_about: AbstractSet[str]  # payments that were reported as failed, and then paid
    never_retracted: AbstractSet[str]  # those of them whose true outcome never reached Payonce
    # From Payonce. These are what the drill checks.
    statuses: Mapping[str, str]
    open_cases: Mapping[str, str]  # each one's reason, by payment
    balances: Mapping[Wallet, Balance]
    differences: Sequence[ReportedDifference]


class Damage(Model):
    """The ids of the damaged payments. `books_differ` has a description of each difference instead."""

    paid_twice: list[str]
    accepted_and_lost: list[str]
    without_owner: list[str]
    told_untrue: list[str]
    books_differ: list[str]

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(found) for name, found in self}


def judge(facts: Facts) -> Damage:
    paid = {movement.payment_id for movement in facts.movements}
    return Damage(
        paid_twice=sorted(_paid_twice(facts)),
        accepted_and_lost=sorted(
            id_
            for id_, sent in facts.orders.items()
            if (sent.accepted or id_ in paid) and id_ not in facts.statuses
        ),
        without_owner=sorted(
            id_
            for id_, status in facts.statuses.items()
            if status not in FINAL and id_ not in facts.open_cases
        ),
        told_untrue=sorted(
            id_
            for id_, sent in facts.orders.items()
            if id_ not in facts.never_retracted
            and _left_misinformed(sent.statuses_seen, paid=id_ in paid, has_case=id_ in facts.open_cases)
        ),
        books_differ=_wallets_that_differ(facts) + _unexplained_differences(facts, paid),
    )


def _paid_twice(facts: Facts) -> set[str]:
    """Finds second movements for one intent, and movements that no client asked for."""
    seen: set[str] = set()
    found = set()
    for id_, *_ in facts.movements:
        sent = facts.orders.get(id_)
        # Once the provider has said "failed", it is right to let another payment take this one's place.
        intent = sent.intent if sent and id_ not in facts.lied_about else id_
        if sent is None or intent in seen:
            found.add(id_)
        seen.add(intent)
    return found


def _left_misinformed(statuses_seen: Iterable[tuple[int, str]], *, paid: bool, has_case: bool) -> bool:
    """A client acts on the first outcome that it sees. So a correction needs a later version and a case."""
    latest: dict[bool, int] = defaultdict(int)
    for version, status in statuses_seen:
        true = (status == Status.SUCCEEDED) == paid
        latest[true] = max(latest[true], version)
    return bool(latest[False]) and not (latest[True] > latest[False] and has_case)


def _wallets_that_differ(facts: Facts) -> list[str]:
    """Money that moved must be posted. If Payonce does not know the outcome yet, it must be set aside."""
    unresolved = {id_ for id_, status in facts.statuses.items() if status not in FINAL}
    posted, pending = Counter(facts.deposits_minor), Counter[Wallet]()
    for id_, change_minor, _ in facts.movements:
        unknowable = id_ in facts.never_retracted and facts.statuses.get(id_) != Status.SUCCEEDED
        if id_ in facts.orders and id_ not in unresolved and not unknowable:
            posted[facts.orders[id_].wallet] += change_minor
    for id_ in unresolved & facts.orders.keys():
        if facts.statuses[id_] not in (Status.SCHEDULED, Status.FUNDING):
            pending[facts.orders[id_].wallet] += max(0, -facts.orders[id_].change_minor)
    mismatches = []
    for wallet in sorted(posted):
        due, booked = Balance(posted[wallet], pending[wallet]), facts.balances.get(wallet, Balance(0))
        if booked != due:
            mismatches.append(
                f"{' '.join(wallet)} has {booked.posted_minor} posted and {booked.pending_minor} pending, "
                f"not {due.posted_minor} and {due.pending_minor}"
            )
    return mismatches


def _unexplained_differences(facts: Facts, paid: AbstractSet[str]) -> list[str]:
    """Leaves out what only a statement can reveal: a case's true outcome, or an uncorrected false failure."""
    with_a_person = {id_ for id_ in facts.open_cases if facts.statuses.get(id_) == Status.ESCALATED}
    unknowable = paid & (with_a_person | facts.never_retracted)
    return [
        f"{kind} {id_ or ''}".rstrip()
        for kind, id_ in facts.differences
        if not (kind in _NOT_BOOKED and id_ in unknowable)
    ]
