"""Decides what to book for each snapshot of a payment. There is no I/O here."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from payonce.ledger.books import Books, Cause, Moves
from payonce.schemas.base import Description, Event, Version
from payonce.schemas.ids import MAIN_POOL, Slug, Uuid
from payonce.schemas.ledger import FundingRefused, JournalKind, Noted, RefusalReason, Standing, WalletKey
from payonce.schemas.money import AmountMinor, Currency
from payonce.schemas.payments import FINAL, Status
from payonce.schemas.requests import Kind

BOOKED_AT = FINAL | {Status.FUNDING}


class PaymentSnapshot(Event):
    """The part of a `payment-status` record that the books depend on."""

    payment_id: Uuid
    version: Version
    status: Status
    merchant_id: Slug
    wallet_id: Slug
    kind: Kind
    amount_minor: AmountMinor
    currency: Currency
    description: Description = ""
    pool: Slug = MAIN_POOL

    @property
    def wallet(self) -> WalletKey:
        return WalletKey(self.merchant_id, self.wallet_id, self.currency)


class Judged(NamedTuple):
    """The highest version of a payment that the ledger has judged, and what it has booked for the payment."""

    version: int = 0
    standing: Standing = Standing.NOTHING


_NEVER_JUDGED = Judged()


def matters(payment: PaymentSnapshot) -> bool:
    """Only a request for funds, or a payment's end, can change the books."""
    return payment.status in BOOKED_AT


def decide(books: Books, known: Mapping[str, Judged], payments: Iterable[PaymentSnapshot]) -> None:
    """Judges snapshots in order, so that the first payment to ask for funds gets them first."""
    judged = dict(known)
    for payment in payments:
        last = judged.get(payment.payment_id, _NEVER_JUDGED)
        if payment.version > last.version and matters(payment):
            judged[payment.payment_id] = Judged(payment.version, _judge(books, payment, last.standing))


def _judge(books: Books, payment: PaymentSnapshot, booked: Standing) -> Standing:
    wallet, required = payment.wallet, _required_standing(payment, booked)
    if required is booked:
        books.snapshots.append(Noted(**_record_fields(books, payment, booked)))
        return booked
    before, after = _total_moves(payment, booked), _total_moves(payment, required)
    moves = {account: after.get(account, 0) - before.get(account, 0) for account in {*before, *after}}
    if required is Standing.SET_ASIDE and (reason := _why_not_funded(books, payment, moves)):
        books.snapshots.append(FundingRefused(**_record_fields(books, payment, booked), reason=reason))
        return booked
    # Money that a provider has moved is always booked, even if the wallet is missing, closed or too low.
    books.open(wallet, payment.pool)
    books.post(
        wallet,
        _journal_kind(payment, booked, required),
        payment.amount_minor,
        moves,
        Cause(payment.description, payment.payment_id, payment.version, required),
    )
    return required


def _why_not_funded(books: Books, payment: PaymentSnapshot, moves: Moves) -> RefusalReason | None:
    """Admission checks the wallet too, but the wallet may have changed since. Here it is locked."""
    head = books.heads.get(payment.wallet)
    if head is None:
        return "wallet_not_found"
    if head.closed:
        return "wallet_closed"
    if head.pool != payment.pool:
        return "wallet_in_another_pool"
    return None if books.covers(payment.wallet, moves) else "insufficient_funds"


def _required_standing(payment: PaymentSnapshot, booked: Standing) -> Standing:
    if payment.status is Status.SUCCEEDED:
        return Standing.POSTED
    if payment.status is not Status.FUNDING:
        return Standing.NOTHING
    needs_funds = payment.kind is not Kind.COLLECTION and booked is Standing.NOTHING
    return Standing.SET_ASIDE if needs_funds else booked


def _total_moves(payment: PaymentSnapshot, standing: Standing) -> Moves:
    """The sum of all of a payment's journals, once it has this standing."""
    if standing is Standing.NOTHING:
        return {}
    leaving = -payment.amount_minor if payment.kind is Kind.COLLECTION else payment.amount_minor
    return {"available": -leaving, "pending" if standing is Standing.SET_ASIDE else "providers": leaving}


def _journal_kind(payment: PaymentSnapshot, booked: Standing, required: Standing) -> JournalKind:
    if required is Standing.SET_ASIDE:
        return JournalKind.SET_ASIDE
    if required is Standing.POSTED:
        return JournalKind.COLLECTED if payment.kind is Kind.COLLECTION else JournalKind.PAID
    return JournalKind.RELEASED if booked is Standing.SET_ASIDE else JournalKind.REVERSED


def _record_fields(books: Books, payment: PaymentSnapshot, booked: Standing) -> dict[str, Any]:
    judged = {"payment_id": payment.payment_id, "payment_version": payment.version, "standing": booked}
    return {**payment.wallet._asdict(), "at": books.now, **judged}
