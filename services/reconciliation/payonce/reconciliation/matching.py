"""Finds the payment of each line of a statement, and the escalated payments that it lacks. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import islice

from payonce.providers.statements import Line, Statement
from payonce.schemas.ids import short_code
from payonce.schemas.payments import Status
from payonce.schemas.requests import Kind

# Our clock and the provider's differ, so a line may be dated this long before its payment's first attempt.
_EARLINESS = timedelta(minutes=5)
# If swapping the day and the month changes a date at all, it moves the date further than this.
_SWAPPED_DATE_GAP = timedelta(days=20)

# Whether the money was paid in, its amount, and the last three characters of the counterparty's account.
# A line can resemble a payment only if they have the same key.
LikenessKey = tuple[bool, int, str]
# A receipt, and whether the money was paid in. A debit and a credit may share a receipt.
ReceiptKey = tuple[str, bool]


@dataclass(frozen=True, slots=True)
class Candidate:
    """A payment that a statement may say something about."""

    payment_id: str
    connector: str
    receipt_scope: str
    merchant_id: str
    wallet_id: str
    kind: str
    amount_minor: int
    account: str
    version: int
    status: str
    receipt: str | None
    proven: bool
    in_flight: bool  # the provider's answer may be on its way
    first_sent_at: datetime | None
    last_sent_at: datetime | None
    longest_delay: timedelta  # how long after the last attempt its line may be dated
    statement_evidence_ids: Collection[str] = ()  # the lines that were applied to it before
    account_changed: bool = False  # its connector now has another URL or account

    @property
    def paid_in(self) -> bool:
        return self.kind == Kind.COLLECTION

    @property
    def likeness_key(self) -> LikenessKey:
        return self.paid_in, self.amount_minor, self.account[-3:]


class MatchedBy(StrEnum):
    RECEIPT = "receipt"
    REFERENCE = "reference"  # the line has the payment's id or its short code
    DECISION = "decision"  # only an operator says that the receipt is this payment's
    LIKENESS = "likeness"  # by amount, time and masked account, exactly one line fits exactly one payment
    REPEAT = "repeat"  # the line resembles only one payment, and that payment has another receipt
    AMBIGUOUS = "ambiguous"  # the line resembles a payment with no receipt, but not one to one
    OTHER_CONNECTOR = "other_connector"  # the receipt is proven for a payment of another connector
    NOTHING = "nothing"


@dataclass(frozen=True, slots=True)
class Match:
    line: Line
    by: MatchedBy
    payment: Candidate | None = None

    @property
    def proven_payment(self) -> Candidate | None:
        """The payment, if the line is proof that it was paid."""
        return self.payment if self.by in (MatchedBy.RECEIPT, MatchedBy.REFERENCE) else None


def receipt_key(line: Line) -> ReceiptKey:
    return line.receipt, line.paid_in


def likeness_key(line: Line) -> LikenessKey:
    return line.paid_in, line.amount_minor, line.counterparty.end[-3:] if line.counterparty else ""


def evidence_id(line: Line) -> str:
    return f"statement/{line.receipt}"


def match(lines: Sequence[Line], payments: Sequence[Candidate], connectors: Collection[str]) -> list[Match]:
    """Returns one match for each line, in the lines' order. `connectors` are those that the lines are of.

    A payment of any other connector only keeps its proven receipt from being given to a second payment.
    """
    taken = {
        (payment.receipt, payment.paid_in): payment
        for payment in payments
        if payment.proven and payment.connector not in connectors
    }
    own = [payment for payment in payments if payment.connector in connectors]
    own_matches = iter(_match_own([line for line in lines if receipt_key(line) not in taken], own))
    return [
        Match(line, MatchedBy.OTHER_CONNECTOR, holder)
        if (holder := taken.get(receipt_key(line)))
        else next(own_matches)
        for line in lines
    ]


def _match_own(lines: Sequence[Line], payments: Sequence[Candidate]) -> list[Match]:
    by_receipt = {(payment.receipt, payment.paid_in): payment for payment in payments if payment.receipt}
    proven = {key for key, payment in by_receipt.items() if payment.proven}
    # Working out short codes is slow, and usually every line is found by its receipt.
    needs_codes = any(line.reference and receipt_key(line) not in proven for line in lines)
    by_code = {short_code(payment.payment_id): payment for payment in payments} if needs_codes else {}
    by_id = {payment.payment_id: payment for payment in payments}
    matches = [
        _match_exactly(
            line,
            by_receipt.get(receipt_key(line)),
            by_id.get(line.payment_id) if line.payment_id else by_code.get(line.reference),
        )
        for line in lines
    ]
    matched_ids = {one.payment.payment_id for one in matches if one.payment}

    unmatched_lines: dict[LikenessKey, list[Line]] = defaultdict(list)
    for one in matches:
        if not one.payment:
            unmatched_lines[likeness_key(one.line)].append(one.line)
    without_receipt: dict[LikenessKey, list[Candidate]] = defaultdict(list)
    with_receipt: dict[LikenessKey, list[Candidate]] = defaultdict(list)
    for payment in payments:
        group = with_receipt if payment.receipt or payment.payment_id in matched_ids else without_receipt
        group[payment.likeness_key].append(payment)

    def match_by_likeness(line: Line) -> Match:
        key = likeness_key(line)
        alike = list(islice((one for one in without_receipt[key] if resembles(line, one)), 2))
        if len(alike) == 1 and not any(
            other is not line and resembles(other, alike[0]) for other in unmatched_lines[key]
        ):
            return Match(line, MatchedBy.LIKENESS, alike[0])
        if alike:
            return Match(line, MatchedBy.AMBIGUOUS)
        paid = list(islice((one for one in with_receipt[key] if resembles(line, one)), 2))
        if len(paid) == 1:
            return Match(line, MatchedBy.REPEAT, paid[0])
        # An operator typed this receipt, and only the time disagrees. The provider may have been hours late.
        late = by_receipt.get(receipt_key(line))
        if late and not line.paid_in and _account_fits(line, late):
            return Match(line, MatchedBy.DECISION, late)
        return Match(line, MatchedBy.NOTHING)

    return [one if one.payment else match_by_likeness(one.line) for one in matches]


def _match_exactly(line: Line, holder: Candidate | None, referred: Candidate | None) -> Match:
    """`holder` is the payment that has the line's receipt. `referred` is the one that the line names."""
    if referred and referred.paid_in != line.paid_in:
        referred = None
    if holder and holder.proven:
        return Match(line, MatchedBy.RECEIPT, holder)
    # An operator may have typed another payment's receipt, so the rest of the line must agree too.
    if (
        holder
        and _time_fits(line, holder)
        and (holder.in_flight or (not referred and _account_fits(line, holder)))
    ):
        return Match(line, MatchedBy.RECEIPT, holder)
    if referred:
        return Match(line, MatchedBy.REFERENCE, referred)
    # Anyone may pay for an order. But money that we sent to another account is not this payment's.
    if holder and (line.paid_in or not line.counterparty):
        return Match(line, MatchedBy.DECISION, holder)
    return Match(line, MatchedBy.NOTHING)


def _account_fits(line: Line, payment: Candidate) -> bool:
    return bool(line.counterparty and line.counterparty.fits(payment.account))


def _time_fits(line: Line, payment: Candidate, slack: timedelta = timedelta()) -> bool:
    first, last = payment.first_sent_at, payment.last_sent_at
    return bool(
        first and last and first - _EARLINESS - slack <= line.at <= last + payment.longest_delay + slack
    )


def resembles(line: Line, payment: Candidate) -> bool:
    """Compares the direction, the amount, the time and the masked account, since some lines have no more.

    A line that names something else resembles no payment. For example, money that came in with a reference
    that is not ours was paid by hand, and not through our prompt.
    """
    return (
        line.paid_in == payment.paid_in
        and not (line.paid_in and line.reference)
        and line.payment_id in (None, payment.payment_id)
        and line.amount_minor == payment.amount_minor
        and _time_fits(line, payment)
        and _account_fits(line, payment)
    )


def find_misdated_line(matches: Iterable[Match], now: datetime) -> Line | None:
    """Finds a line whose day and month a spreadsheet has swapped.

    The reader cannot notice this if the dates in the title were swapped too. But we know when we sent the
    payment.
    """
    for one in matches:
        line, known = one.line, one.payment if one.by is MatchedBy.RECEIPT else None
        # A payer may use an order's reference weeks later. The payment then has its receipt from a statement.
        if known and (not known.first_sent_at or evidence_id(line) in known.statement_evidence_ids):
            known = None
        if line.at > now + _SWAPPED_DATE_GAP or (known and not _time_fits(line, known, _SWAPPED_DATE_GAP)):
            return line
    return None


def find_absent_payments(
    statement: Statement,
    kinds: Mapping[str, Collection[str]],
    matches: Iterable[Match],
    payments: Iterable[Candidate],
) -> list[Candidate]:
    """The escalated payments that would be on this statement if they had been paid, and are not.

    `kinds` has, for each connector, the kinds of payment that the statement lists. A payment is not absent
    while any unexplained row has its amount and direction, even if that row names someone else.
    """
    if not (period := statement.complete_period):
        return []
    matched_ids: set[str] = set()
    unexplained = {(row.paid_in, row.amount_minor) for row in statement.other_rows if row.kind is None}
    unexplained |= statement.unfinished
    for one in matches:
        if one.payment:
            matched_ids.add(one.payment.payment_id)
        if not one.proven_payment:
            unexplained.add((one.line.paid_in, one.line.amount_minor))
    return [
        payment
        for payment in payments
        if payment.status == Status.ESCALATED
        and payment.kind in kinds.get(payment.connector, ())
        and not payment.account_changed  # it would be on the statement of the earlier account
        and not (payment.in_flight or payment.receipt or payment.payment_id in matched_ids)
        and (payment.paid_in, payment.amount_minor) not in unexplained
        and payment.first_sent_at
        and payment.last_sent_at
        and period[0] <= payment.first_sent_at - _EARLINESS
        and payment.last_sent_at + payment.longest_delay <= period[1]
    ]
