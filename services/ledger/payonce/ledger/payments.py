"""What a payment's snapshot requires of the books. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from payonce.ledger.books import Books, Cause, Moves
from payonce.schemas.base import Description, Event, Version
from payonce.schemas.ids import MAIN_POOL, Slug, Uuid
from payonce.schemas.ledger import JournalKind, Noted, Refusal, RefusalReason, Standing, WalletKey
from payonce.schemas.money import AmountMinor, Currency
from payonce.schemas.payments import FINAL, Status
from payonce.schemas.requests import Kind

_BOOKED_AT = FINAL | {Status.FUNDING}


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
    """The highest version of a payment that was judged, and what the ledger has held for it since."""

    version: int = 0
    standing: Standing = Standing.NOTHING


_NEVER = Judged()


def matters(payment: PaymentSnapshot) -> bool:
    """The books do not change between a payment's funding and its end."""
    return payment.status in _BOOKED_AT


def decide(books: Books, known: Mapping[str, Judged], payments: Iterable[PaymentSnapshot]) -> None:
    """Judges snapshots in order, so that the first to ask for funds is the first to get them."""
    judged = dict(known)
    for payment in payments:
        last = judged.get(payment.payment_id, _NEVER)
        if payment.version > last.version and matters(payment):
            judged[payment.payment_id] = Judged(payment.version, _judge(books, payment, last.standing))


def _judge(books: Books, payment: PaymentSnapshot, held: Standing) -> Standing:
    wallet, required = payment.wallet, _required(payment, held)
    if required is held:
        books.snapshots.append(Noted(**_unbooked(books, payment, held)))
        return held
    before, after = _moves(payment, held), _moves(payment, required)
    moves = {account: after.get(account, 0) - before.get(account, 0) for account in {*before, *after}}
    if required is Standing.SET_ASIDE and (reason := _why_not_funded(books, payment, moves)):
        books.snapshots.append(Refusal(**_unbooked(books, payment, held, reason=reason)))
        return held
    # What the provider did is always booked, whether or not there is a wallet or enough in it.
    books.open(wallet, payment.pool)
    books.post(
        wallet,
        _kind(payment, held, required),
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


def _required(payment: PaymentSnapshot, held: Standing) -> Standing:
    if payment.status is Status.SUCCEEDED:
        return Standing.POSTED
    if payment.status is not Status.FUNDING:
        return Standing.NOTHING
    needs_funds = payment.kind is not Kind.COLLECTION and held is Standing.NOTHING
    return Standing.SET_ASIDE if needs_funds else held


def _moves(payment: PaymentSnapshot, standing: Standing) -> Moves:
    """All that a payment in this standing has done to its wallet."""
    if standing is Standing.NOTHING:
        return {}
    leaving = -payment.amount_minor if payment.kind is Kind.COLLECTION else payment.amount_minor
    return {"available": -leaving, "pending" if standing is Standing.SET_ASIDE else "providers": leaving}


def _kind(payment: PaymentSnapshot, held: Standing, required: Standing) -> JournalKind:
    if required is Standing.SET_ASIDE:
        return JournalKind.SET_ASIDE
    if required is Standing.POSTED:
        return JournalKind.COLLECTED if payment.kind is Kind.COLLECTION else JournalKind.PAID
    return JournalKind.RELEASED if held is Standing.SET_ASIDE else JournalKind.REVERSED


def _unbooked(books: Books, payment: PaymentSnapshot, held: Standing, **more: str) -> dict[str, Any]:
    judged = {"payment_id": payment.payment_id, "payment_version": payment.version, "standing": held}
    return {**payment.wallet._asdict(), "at": books.now, **judged, **more}
