"""Decides which rows to send and which ids they get, given the batch's earlier payments. There is no I/O.

Two things keep a row from being paid twice. If its payment is in the batch, we match the row to it, even
if the row is now spelt differently. If its payment was sent but is not admitted yet, the row gets the same
id again, and the processor admits each id once.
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
    """Returns the same text for two spellings that differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text or "").casefold().split())


@dataclass(frozen=True, slots=True, kw_only=True)
class PayoutDetails:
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
class Payout(PayoutDetails):
    """A row of the file."""

    row: int
    given_id: str = ""

    @property
    def key(self) -> tuple[str, str] | None:
        if self.given_id:
            return "paymentId", self.given_id
        return ("reference", folded(self.reference)) if self.reference else None


@dataclass(frozen=True, slots=True, kw_only=True)
class EarlierPayment(PayoutDetails):
    """A payment that the batch already has."""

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
class PlannedRow:
    payout: Payout
    action: Action
    payment_id: str
    doubt: str | None = None  # why this row might pay someone twice, which the user must confirm
    remark: str | None = None

    @property
    def sends(self) -> bool:
        return self.action in (Action.NEW, Action.CORRECTED, Action.RETRIED)


def batch_id_of(merchant_id: str, name: str) -> str:
    return derive_id("file batch", merchant_id, folded(name))


def fingerprint(payouts: Iterable[Payout]) -> str:
    """Two files have the same fingerprint if their rows would get the same ids and move the same money."""
    return derive_id("file", *sorted(f"{payout.key}{payout.money}" for payout in payouts))


def _retry_id(payment_id: str) -> str:
    """The id derives from the failed payment, so two runs that both retry it make only one new payment."""
    return derive_id("file retry", payment_id)


@dataclass(eq=False)
class _RetryChain:
    """A payment and its retries, in order. `owner` is the one row of the file that was matched to it."""

    payments: list[EarlierPayment]
    owner: Payout | None = None
    current: EarlierPayment = field(init=False)

    def __post_init__(self) -> None:
        # This is not always the last one, because a provider may prove that a failed payment was paid.
        self.current = next((one for one in self.payments if one.status not in UNPAID), self.payments[-1])

    @property
    def unpaid(self) -> bool:
        return self.current.status in UNPAID


# If someone changed a row's amount or account, the row may still share one of these with its payment.
# The most reliable one comes first.
_SIGNS_OF_AN_EDIT: tuple[Callable[[PayoutDetails], Hashable], ...] = (
    lambda one: folded(one.reference) or None,
    lambda one: one.payee,
    # In a file with no names, all rows with the same amount look alike. These two rules match them, unless
    # both the row and the payment have a reference.
    lambda one: None if isinstance(one, Payout) and one.reference and not one.name else one.wage,
    lambda one: None if isinstance(one, EarlierPayment) and one.reference else one.wage,
    lambda one: folded(one.name) or None,
)


def _edit_signs(content: PayoutDetails) -> list[Hashable]:
    return [(like, mark) for like in _SIGNS_OF_AN_EDIT if (mark := like(content)) is not None]


def plan(
    batch_id: str,
    payouts: Sequence[Payout],
    payments: Mapping[str, EarlierPayment],
    *,
    retry_failed: bool = False,
) -> list[PlannedRow]:
    """Returns a plan for each row, in the file's order. No id depends on that order."""
    planner = _Planner(batch_id, payments, retry_failed)
    rest = planner.match_by_key(sorted(payouts, key=lambda payout: (payout.whole, payout.given_id)))
    rest = planner.match(rest, lambda one: one.whole)
    rest = planner.match(rest, lambda one: one.money)
    for likeness in _SIGNS_OF_AN_EDIT:
        rest = planner.match(rest, likeness, edited=True)
    corrections = planner.paid_corrections()
    for payout in rest:
        paid = next((corrections[mark] for mark in _edit_signs(payout) if mark in corrections), None)
        planner.add_new(payout, _describe_doubt(payout, paid) if paid else None)
    planner.doubt_rows_paid_under_another_id()
    return _doubt_identical_rows([planner.steps[payout.row] for payout in payouts])


class _Planner:
    def __init__(self, batch_id: str, payments: Mapping[str, EarlierPayment], retry_failed: bool) -> None:
        self.steps: dict[int, PlannedRow] = {}
        self._batch_id = batch_id
        self._retry_failed = retry_failed
        self._places: defaultdict[Payee, count[int]] = defaultdict(count)
        self._chains: list[_RetryChain] = []
        retries = {id: retry for id in payments if (retry := _retry_id(id)) in payments}
        for id in sorted(payments.keys() - retries.values()):
            history = [payments[id]]
            while retry := retries.get(history[-1].payment_id, ""):
                history.append(payments[retry])
            self._chains.append(_RetryChain(history))
        # Paid payments come first. A row that fits a paid one and a failed one is then not sent again.
        self._chains.sort(key=lambda chain: chain.unpaid)
        self._by_id = {one.payment_id: chain for chain in self._chains for one in chain.payments}
        self._paid = {chain.current.payee: chain.current for chain in self._chains if not chain.unpaid}

    def match_by_key(self, payouts: Iterable[Payout]) -> list[Payout]:
        rest = []
        for payout in payouts:
            # The file of failed rows gives each payment's own id, which ties a corrected row to it.
            ids = (self._second_id(payout), payout.given_id, self._key_id(payout)) if payout.key else ()
            chain = next((self._by_id[id] for id in ids if id in self._by_id), None)
            if chain is None:
                rest.append(payout)
            elif chain.owner:
                raise Fatal(f"Rows {chain.owner.row} and {payout.row} name the same payment. Keep one.")
            elif chain.unpaid or any(one.money == payout.money for one in chain.payments):
                self._plan_matched_row(payout, chain)
            else:
                chain.owner = payout
                doubt = _describe_doubt(payout, chain.current)
                self.steps[payout.row] = PlannedRow(payout, Action.NEW, self._second_id(payout), doubt)
        return rest

    def match(
        self,
        payouts: Iterable[Payout],
        likeness: Callable[[PayoutDetails], Hashable],
        *,
        edited: bool = False,
    ) -> list[Payout]:
        """Pairs rows with payments that no row owns yet, and returns the other rows."""
        alike: defaultdict[Hashable, deque[_RetryChain]] = defaultdict(deque)
        for chain in self._chains:
            for one in () if chain.owner else chain.payments:
                if (mark := likeness(one)) is not None:
                    alike[mark].append(chain)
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
            chain = queue[0]
            if _may_be_another(payout, chain) or (edited and not chain.unpaid):
                chain.owner = payout
                self.add_new(payout, _describe_doubt(payout, chain.current))
            else:
                self._plan_matched_row(payout, chain)
        return rest

    def paid_corrections(self) -> dict[Hashable, EarlierPayment]:
        """Paid corrections whose failed original is still in the file.

        The user may have meant such a payment as a separate row. If a new row looks like it, we ask.
        """
        return {
            mark: chain.current
            for chain in self._chains
            if chain.owner and not chain.unpaid and chain.owner.money != chain.current.money
            for mark in _edit_signs(chain.current)
        }

    def doubt_rows_paid_under_another_id(self) -> None:
        """This happens, for example, when a row failed and someone added it again as a new row."""
        paid = [chain for chain in self._chains if not chain.unpaid]
        unowned = {chain.current.money: chain.current for chain in paid if not chain.owner}
        by_reference = {folded(chain.current.reference): chain.current for chain in paid}
        uses = Counter(folded(chain.current.reference) for chain in self._chains)
        for row, step in self.steps.items():
            if not step.sends or step.doubt:
                continue
            payout, reference = step.payout, folded(step.payout.reference)
            # Rows that have a paymentId may share a reference. That reference then identifies no payment.
            is_key = reference and not (payout.given_id and uses[reference] > 1)
            if earlier := (by_reference.get(reference) if is_key else None) or unowned.get(payout.money):
                self.steps[row] = replace(step, doubt=_describe_doubt(payout, earlier))

    def add_new(self, payout: Payout, doubt: str | None = None) -> None:
        id = self._key_id(payout) if payout.key else self._next_id_for_payee(payout)
        self.steps[payout.row] = PlannedRow(payout, Action.NEW, id, doubt)

    def _plan_matched_row(self, payout: Payout, chain: _RetryChain) -> None:
        chain.owner = payout
        current = chain.current
        if not chain.unpaid:
            remark = None
            if current.money != payout.money:
                remark = "it failed, and a corrected row was sent in its place"
            elif current.whole != payout.whole:
                remark = "it was sent with another name, description or reference, and is not sent again"
            step = PlannedRow(payout, Action.ALREADY_SENT, current.payment_id, remark=remark)
        elif all(one.money != payout.money for one in chain.payments):
            paid = self._paid.get(payout.payee) if payout.payee != current.payee else None
            doubt = _describe_doubt(payout, paid) if paid else None
            step = PlannedRow(payout, Action.CORRECTED, _retry_id(current.payment_id), doubt)
        elif self._retry_failed and current.status == "failed":
            step = PlannedRow(payout, Action.RETRIED, _retry_id(current.payment_id))
        else:
            step = PlannedRow(payout, Action.LEFT_UNPAID, current.payment_id)
        self.steps[payout.row] = step

    def _key_id(self, payout: Payout) -> str:
        return derive_id("file row", self._batch_id, *payout.key or ())

    def _second_id(self, payout: Payout) -> str:
        """The id of a changed row that the user chose to pay in addition to the original."""
        return derive_id("file row", self._batch_id, *payout.key or (), *payout.payee, payout.amount_minor)

    def _next_id_for_payee(self, payout: Payout) -> str:
        """The id leaves out the amount. An edited row then gets the id of its unadmitted original."""
        ids = (derive_id("file payee", self._batch_id, *payout.payee, n) for n in self._places[payout.payee])
        return next(id for id in ids if id not in self._by_id)


def _may_be_another(payout: Payout, chain: _RetryChain) -> bool:
    """A row with another reference or id may be a new invoice or a renamed one, so the user must say."""
    references = {folded(one.reference) for one in chain.payments if one.reference}
    if payout.reference and references:
        return folded(payout.reference) not in references
    return bool(payout.given_id) and chain.unpaid


def _describe_doubt(payout: Payout, earlier: EarlierPayment) -> str:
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


def _doubt_identical_rows(steps: list[PlannedRow]) -> list[PlannedRow]:
    """We cannot tell a row that was pasted twice from two intended payments, so the user must say."""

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
