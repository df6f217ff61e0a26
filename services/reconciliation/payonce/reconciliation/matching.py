"""Which payment each line of a statement is, and which cases a statement lacks. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import islice

from payonce.reconciliation.statement import Line, Look, Statement
from payonce.schemas.ids import short_code
from payonce.schemas.requests import Kind

# Around a payment's attempts, when its line may be dated: clocks differ, and M-Pesa has a queue.
BEFORE = timedelta(minutes=5)
AFTER = timedelta(hours=1)
_FAR = timedelta(days=20)  # swapping a date's day and month moves it further than this, if at all


@dataclass(frozen=True, slots=True)
class Candidate:
    payment_id: str
    merchant_id: str
    wallet_id: str
    kind: str
    amount_minor: int
    account: str
    version: int
    status: str
    receipt: str | None
    proven: bool
    moving: bool  # its answer may be on the way
    first_sent_at: datetime | None
    last_sent_at: datetime | None
    heard: Collection[str] = ()  # the ids of statements' evidence in its history

    @property
    def look(self) -> Look:
        return self.kind == Kind.COLLECTION, self.amount_minor, self.account[-3:]


class By(StrEnum):
    RECEIPT = "receipt"
    REFERENCE = "reference"
    DECISION = "decision"  # only an operator says that the receipt is this payment's
    LIKENESS = "likeness"  # amount, time and masked phone leave one line for one payment
    REPEAT = "repeat"  # like one payment alone, which has another receipt
    RIVALRY = "rivalry"  # like a payment with no receipt, but so are others
    NOTHING = "nothing"


@dataclass(frozen=True, slots=True)
class Match:
    line: Line
    by: By
    payment: Candidate | None = None

    @property
    def proven(self) -> Candidate | None:
        return self.payment if self.by in (By.RECEIPT, By.REFERENCE) else None


def match(lines: Sequence[Line], payments: Sequence[Candidate]) -> list[Match]:
    """One match for each line, in the lines' order."""
    by_receipt = {payment.receipt: payment for payment in payments if payment.receipt}
    proven = {payment.receipt for payment in payments if payment.proven}
    unnamed = any(line.reference and line.receipt not in proven for line in lines)
    by_code = {short_code(payment.payment_id): payment for payment in payments} if unnamed else {}
    matches = [_named(line, by_receipt.get(line.receipt), by_code.get(line.reference)) for line in lines]
    named = {one.payment.payment_id for one in matches if one.payment}

    left: dict[Look, list[Line]] = defaultdict(list)
    for one in matches:
        if not one.payment:
            left[one.line.look].append(one.line)
    waiting: dict[Look, list[Candidate]] = defaultdict(list)
    accounted: dict[Look, list[Candidate]] = defaultdict(list)
    for payment in payments:
        group = accounted if payment.receipt or payment.payment_id in named else waiting
        group[payment.look].append(payment)

    def guess(line: Line) -> Match:
        alike = list(islice((one for one in waiting[line.look] if resembles(line, one)), 2))
        if len(alike) == 1:
            rivals = (other for other in left[line.look] if other is not line and resembles(other, alike[0]))
            if not any(rivals):
                return Match(line, By.LIKENESS, alike[0])
        if alike:
            return Match(line, By.RIVALRY)
        paid = list(islice((one for one in accounted[line.look] if resembles(line, one)), 2))
        if len(paid) == 1:
            return Match(line, By.REPEAT, paid[0])
        # M-Pesa may have been hours late, and no other payment accounts for the line.
        late = by_receipt.get(line.receipt)
        if late and late.kind != Kind.COLLECTION and not line.paid_in and line.could_be_to(late.account):
            return Match(line, By.DECISION, late)
        return Match(line, By.NOTHING)

    return [one if one.payment else guess(one.line) for one in matches]


def _named(line: Line, holder: Candidate | None, referred: Candidate | None) -> Match:
    holder, referred = (
        one if one and line.paid_in == (one.kind == Kind.COLLECTION) else None for one in (holder, referred)
    )
    if holder and holder.proven:
        return Match(line, By.RECEIPT, holder)
    # A receipt that only an operator gave may be another payment's, so it is no proof by itself.
    if (
        holder
        and _in_time(line, holder)
        and (holder.moving or (not referred and line.could_be_to(holder.account)))
    ):
        return Match(line, By.RECEIPT, holder)
    if referred:
        return Match(line, By.REFERENCE, referred)
    # Anyone may pay for an order, but money that went to another phone is not this payment's.
    if holder and (line.paid_in or not line.phone):
        return Match(line, By.DECISION, holder)
    return Match(line, By.NOTHING)


def _in_time(line: Line, payment: Candidate, before: timedelta = BEFORE, after: timedelta = AFTER) -> bool:
    first, last = payment.first_sent_at, payment.last_sent_at
    return bool(first and last and first - before <= line.at <= last + after)


def resembles(line: Line, payment: Candidate) -> bool:
    """Payouts, refunds and a Till's collections carry no account reference, so this is all that they have.

    Money paid in with a reference that is not ours was paid by hand, and resembles no collection.
    """
    return (
        line.paid_in == (payment.kind == Kind.COLLECTION)
        and not (line.paid_in and line.reference)
        and line.amount_minor == payment.amount_minor
        and _in_time(line, payment)
        and line.could_be_to(payment.account)
    )


def misdated(matches: Iterable[Match], now: datetime) -> Line | None:
    """A spreadsheet that takes days for months changes a title's dates too, and then only we can tell."""
    for one in matches:
        line, known = one.line, one.payment if one.by is By.RECEIPT else None
        # A payer may use an order's reference weeks later, and then a statement gave it this receipt.
        if known and (not known.first_sent_at or line.evidence_id in known.heard):
            known = None
        if line.at > now + _FAR or (known and not _in_time(line, known, _FAR, _FAR)):
            return line
    return None


def lacking(
    statement: Statement, kinds: Collection[str], matches: Iterable[Match], payments: Iterable[Candidate]
) -> list[Candidate]:
    """The escalated payments that would be on this statement if paid, and of which it has no trace.

    `kinds` are those of its shortcode. Any unexplained line of the same amount is a trace, whoever it names.
    """
    if not (period := statement.proven_period):
        return []
    named: set[str] = set()
    traces = {*statement.unfinished, *((row.paid_in, row.amount_minor) for row in statement.unknown_rows)}
    for one in matches:
        if one.payment:
            named.add(one.payment.payment_id)
        if not one.proven:
            traces.add((one.line.paid_in, one.line.amount_minor))
    return [
        payment
        for payment in payments
        if payment.status == "escalated"
        and payment.kind in kinds
        and not (payment.moving or payment.receipt or payment.payment_id in named)
        and (payment.kind == Kind.COLLECTION, payment.amount_minor) not in traces
        and payment.first_sent_at
        and payment.last_sent_at
        and period[0] <= payment.first_sent_at - BEFORE
        and payment.last_sent_at + AFTER <= period[1]
    ]
