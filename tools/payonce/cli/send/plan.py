"""Which rows to send, and under which ids, given what the batch already holds. No I/O.

Two things keep a row from being paid twice. A payment that can be seen is matched to its row, however the
row is now spelt. One that is still on its way has the id that its row would get again, and the processor
takes each id once.
"""

import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count

from payonce.runtime.errors import Fatal
from payonce.schemas.ids import derive_id
from payonce.schemas.masking import mask_account
from payonce.schemas.money import format_minor

UNPAID = ("failed", "cancelled")

Payee = tuple[str, str, str]


def folded(text: str | None) -> str:
    """The same for two spellings that differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text or "").casefold().split())


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    currency: str
    account: str
    routing_number: str | None = None
    amount_minor: int
    name: str | None = None
    description: str = ""
    reference: str | None = None

    def __str__(self) -> str:
        return (
            f"{format_minor(self.amount_minor, self.currency)} to {self.name or mask_account(self.account)}"
        )

    @property
    def payee(self) -> Payee:
        return self.currency, self.routing_number or "", self.account.casefold()

    @property
    def money(self) -> tuple[Payee, int]:
        return self.payee, self.amount_minor

    @property
    def wage(self) -> tuple[str, str, int]:
        return folded(self.name), self.currency, self.amount_minor

    @property
    def whole(self) -> tuple[Payee, int, str, str, str]:
        return *self.money, folded(self.name), folded(self.description), folded(self.reference)


@dataclass(frozen=True, slots=True, kw_only=True)
class Payout(Content):
    """A row of the file."""

    row: int
    given_id: str = ""

    @property
    def key(self) -> tuple[str, str] | None:
        if self.given_id:
            return "paymentId", self.given_id
        return ("reference", folded(self.reference)) if self.reference else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Payment(Content):
    """A payment of the batch."""

    payment_id: str
    status: str
    reason: str | None = None


class Action(StrEnum):
    NEW = "new"
    CORRECTED = "corrected"  # it failed, and the row has been changed since
    RETRIED = "retried"
    ALREADY_SENT = "alreadySent"
    LEFT_UNPAID = "leftUnpaid"


@dataclass(frozen=True, slots=True)
class Step:
    payout: Payout
    action: Action
    payment_id: str
    doubt: str | None = None  # why sending it needs a yes of its own
    remark: str | None = None

    @property
    def sends(self) -> bool:
        return self.action in (Action.NEW, Action.CORRECTED, Action.RETRIED)


def batch_id_of(merchant_id: str, name: str) -> str:
    return derive_id("file batch", merchant_id, folded(name))


def fingerprint(payouts: Iterable[Payout]) -> str:
    """The same for files whose rows would get the same ids and move the same money."""
    return derive_id("file", *sorted(f"{payout.key}{payout.money}" for payout in payouts))


def _retry_id(payment_id: str) -> str:
    """A failed payment has one successor, so two runs that retry it make one payment between them."""
    return derive_id("file retry", payment_id)


@dataclass(eq=False)
class _Tries:
    """A payment and its retries. At most one row of the file owns it."""

    payments: list[Payment]
    owner: Payout | None = None
    current: Payment = field(init=False)

    def __post_init__(self) -> None:
        # Not simply the last: a provider may prove that a failed payment was paid after all.
        self.current = next((one for one in self.payments if one.status not in UNPAID), self.payments[-1])

    @property
    def unpaid(self) -> bool:
        return self.current.status in UNPAID


# What a row may still share with its payment once it has a new amount or a new account. The surest is first.
_LIKE_AN_EDIT: tuple[Callable[[Content], Hashable], ...] = (
    lambda one: folded(one.reference) or None,
    lambda one: one.payee,
    # With no names, everyone on one wage is alike, unless both the row and the payment have a reference.
    lambda one: None if isinstance(one, Payout) and one.reference and not one.name else one.wage,
    lambda one: None if isinstance(one, Payment) and one.reference else one.wage,
    lambda one: folded(one.name) or None,
)


def _marks(content: Content) -> list[Hashable]:
    return [(like, mark) for like in _LIKE_AN_EDIT if (mark := like(content)) is not None]


def plan(
    batch_id: str, payouts: Sequence[Payout], payments: Mapping[str, Payment], *, retry_failed: bool = False
) -> list[Step]:
    """One step for each row, in the file's order. No id depends on that order."""
    planner = _Planner(batch_id, payments, retry_failed)
    rest = planner.match_by_key(sorted(payouts, key=lambda payout: (payout.whole, payout.given_id)))
    rest = planner.match(rest, lambda one: one.whole)
    rest = planner.match(rest, lambda one: one.money)
    for likeness in _LIKE_AN_EDIT:
        rest = planner.match(rest, likeness, edited=True)
    stand_ins = planner.stand_ins()
    for payout in rest:
        paid = next((stand_ins[mark] for mark in _marks(payout) if mark in stand_ins), None)
        planner.add_new(payout, _changes(payout, paid) if paid else None)
    planner.doubt_what_is_paid()
    return _doubt_twins([planner.steps[payout.row] for payout in payouts])


class _Planner:
    def __init__(self, batch_id: str, payments: Mapping[str, Payment], retry_failed: bool) -> None:
        self.steps: dict[int, Step] = {}
        self._batch_id = batch_id
        self._retry_failed = retry_failed
        self._places: defaultdict[Payee, count[int]] = defaultdict(count)
        self._tries: list[_Tries] = []
        retries = {id: retry for id in payments if (retry := _retry_id(id)) in payments}
        for id in sorted(payments.keys() - retries.values()):
            chain = [payments[id]]
            while retry := retries.get(chain[-1].payment_id, ""):
                chain.append(payments[retry])
            self._tries.append(_Tries(chain))
        self._tries.sort(key=lambda tries: tries.unpaid)  # a row that fits either is taken as paid
        self._by_id = {one.payment_id: tries for tries in self._tries for one in tries.payments}
        self._paid = {tries.current.payee: tries.current for tries in self._tries if not tries.unpaid}

    def match_by_key(self, payouts: Iterable[Payout]) -> list[Payout]:
        rest = []
        for payout in payouts:
            # The file of failed rows gives each payment's own id, which ties a corrected row to it.
            ids = (self._second_id(payout), payout.given_id, self._key_id(payout)) if payout.key else ()
            tries = next((self._by_id[id] for id in ids if id in self._by_id), None)
            if tries is None:
                rest.append(payout)
            elif tries.owner:
                raise Fatal(f"Rows {tries.owner.row} and {payout.row} name the same payment. Keep one.")
            elif tries.unpaid or any(one.money == payout.money for one in tries.payments):
                self._continue(payout, tries)
            else:
                tries.owner = payout
                doubt = _changes(payout, tries.current)
                self.steps[payout.row] = Step(payout, Action.NEW, self._second_id(payout), doubt)
        return rest

    def match(
        self, payouts: Iterable[Payout], likeness: Callable[[Content], Hashable], *, edited: bool = False
    ) -> list[Payout]:
        """Pairs rows with payments that no row owns yet, and returns the other rows."""
        alike: defaultdict[Hashable, deque[_Tries]] = defaultdict(deque)
        for tries in self._tries:
            for one in () if tries.owner else tries.payments:
                if (mark := likeness(one)) is not None:
                    alike[mark].append(tries)
        if not alike:
            return list(payouts)
        rest = []
        for payout in payouts:
            queue = alike.get(likeness(payout))
            while queue and queue[0].owner:
                queue.popleft()
            if not queue:
                rest.append(payout)
                continue
            tries = queue[0]
            if _may_be_another(payout, tries) or (edited and not tries.unpaid):
                tries.owner = payout
                self.add_new(payout, _changes(payout, tries.current))
            else:
                self._continue(payout, tries)
        return rest

    def stand_ins(self) -> dict[Hashable, Payment]:
        """Corrections whose failed row is still in the file. They may have been rows of their own."""
        return {
            mark: tries.current
            for tries in self._tries
            if tries.owner and not tries.unpaid and tries.owner.money != tries.current.money
            for mark in _marks(tries.current)
        }

    def doubt_what_is_paid(self) -> None:
        """A row may have been paid under another id, as when it was added afresh after it failed."""
        paid = [tries for tries in self._tries if not tries.unpaid]
        unowned = {tries.current.money: tries.current for tries in paid if not tries.owner}
        by_reference = {folded(tries.current.reference): tries.current for tries in paid}
        uses = Counter(folded(tries.current.reference) for tries in self._tries)
        for row, step in self.steps.items():
            if not step.sends or step.doubt:
                continue
            payout, reference = step.payout, folded(step.payout.reference)
            # Rows with ids of their own may share a reference, which then names none of them.
            is_key = reference and not (payout.given_id and uses[reference] > 1)
            if earlier := (by_reference.get(reference) if is_key else None) or unowned.get(payout.money):
                self.steps[row] = replace(step, doubt=_changes(payout, earlier))

    def add_new(self, payout: Payout, doubt: str | None = None) -> None:
        id = self._key_id(payout) if payout.key else self._next_place(payout)
        self.steps[payout.row] = Step(payout, Action.NEW, id, doubt)

    def _continue(self, payout: Payout, tries: _Tries) -> None:
        tries.owner = payout
        current = tries.current
        if not tries.unpaid:
            remark = None
            if current.money != payout.money:
                remark = "it failed, and a corrected row was sent in its place"
            elif current.whole != payout.whole:
                remark = "it was sent with another name, description or reference, and is not sent again"
            step = Step(payout, Action.ALREADY_SENT, current.payment_id, remark=remark)
        elif all(one.money != payout.money for one in tries.payments):
            paid = self._paid.get(payout.payee) if payout.payee != current.payee else None
            doubt = _changes(payout, paid) if paid else None
            step = Step(payout, Action.CORRECTED, _retry_id(current.payment_id), doubt)
        elif self._retry_failed and current.status == "failed":
            step = Step(payout, Action.RETRIED, _retry_id(current.payment_id))
        else:
            step = Step(payout, Action.LEFT_UNPAID, current.payment_id)
        self.steps[payout.row] = step

    def _key_id(self, payout: Payout) -> str:
        return derive_id("file row", self._batch_id, *payout.key or ())

    def _second_id(self, payout: Payout) -> str:
        """For a changed row that someone chose to pay as well as the original."""
        return derive_id("file row", self._batch_id, *payout.key or (), *payout.payee, payout.amount_minor)

    def _next_place(self, payout: Payout) -> str:
        """The amount is left out, so that an edited row collides with its original even if that is unseen."""
        ids = (derive_id("file payee", self._batch_id, *payout.payee, n) for n in self._places[payout.payee])
        return next(id for id in ids if id not in self._by_id)


def _may_be_another(payout: Payout, tries: _Tries) -> bool:
    """Under another key, a row may be another invoice, or this one renamed. Only a person knows."""
    references = {folded(one.reference) for one in tries.payments if one.reference}
    if payout.reference and references:
        return folded(payout.reference) not in references
    return bool(payout.given_id) and tries.unpaid


def _changes(payout: Payout, earlier: Payment) -> str:
    where = "" if earlier.payee == payout.payee else " at another account"
    reference = f" under reference {earlier.reference}" if earlier.reference else ""
    if earlier.status in UNPAID:
        return (
            f"Row {payout.row} would pay {payout}, and {earlier}{where}{reference} is {earlier.status} "
            "in this batch. If this row corrects that one, keep its reference or paymentId."
        )
    return (
        f"Row {payout.row} would pay {payout}, on top of {earlier}{where}{reference} "
        f"in this batch ({earlier.status})."
    )


def _doubt_twins(steps: list[Step]) -> list[Step]:
    """A row pasted twice looks just like two payments that are both meant."""

    def likeness(payout: Payout) -> Hashable:
        return payout.money, folded(payout.description)

    copies = Counter(likeness(step.payout) for step in steps if not step.payout.key)
    for place, step in enumerate(steps):
        payout = step.payout
        if step.sends and not step.doubt and not payout.key and (n := copies[likeness(payout)]) > 1:
            doubt = (
                f"Row {payout.row} is one of {n} that pay {payout}. "
                "If all are meant, give each its own reference."
            )
            steps[place] = replace(step, doubt=doubt)
    return steps
