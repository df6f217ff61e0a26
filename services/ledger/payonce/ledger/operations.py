"""What operators do to wallets. A journal's id derives from its request, so a repeat books nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from payonce.ledger import store
from payonce.ledger.books import Books, Cause, Head, Moves
from payonce.ledger.queries.wallets import no_such_wallet
from payonce.runtime.database import Database
from payonce.runtime.http.problems import Problem
from payonce.runtime.outbox import reading
from payonce.schemas.ids import MAIN_POOL, derive_id
from payonce.schemas.ledger import Journal, JournalKind, WalletKey, WalletStatus
from payonce.schemas.money import format_minor

# This is a ninth of the largest bigint, so that Postgres can always add up a wallet's nine accounts.
_LARGEST_BALANCE_MINOR = 10**18

_ACCOUNT_OF = {
    JournalKind.DEPOSIT: "deposits",
    JournalKind.ADJUSTMENT: "adjustments",
    JournalKind.FEE: "fees",
    JournalKind.HOLD: "held",
    JournalKind.HOLD_RELEASED: "held",
    JournalKind.RESERVE: "reserved",
    JournalKind.RESERVE_RELEASED: "reserved",
}
_ACCOUNTS_OF_THE_MERCHANT = ("available", "pending", "held", "reserved", "owed")
_RELEASE_OF = {JournalKind.HOLD: JournalKind.HOLD_RELEASED, JournalKind.RESERVE: JournalKind.RESERVE_RELEASED}

FeeOutcome = Literal["booked", "already_booked", "conflict", "wallet_not_found"]


@dataclass(frozen=True)
class JournalRequest:
    """An operator's request for one journal."""

    journal_id: str
    wallet: WalletKey
    kind: JournalKind
    credit_minor: int  # what is added to `available`; it is negative for a debit
    description: str
    actor: str
    payment_id: str | None = None
    releases: str | None = None
    receipt: str | None = None

    @property
    def moves(self) -> Moves:
        return {"available": self.credit_minor, _ACCOUNT_OF[self.kind]: -self.credit_minor}

    def matches(self, journal: Journal) -> bool:
        credited = journal.entries.available + journal.entries.owed
        return (journal.wallet, journal.kind, credited) == (self.wallet, self.kind, self.credit_minor)

    def post(self, books: Books) -> Journal:
        cause = Cause(
            description=self.description,
            journal_id=self.journal_id,
            actor=self.actor,
            payment_id=self.payment_id,
            releases=self.releases,
            receipt=self.receipt,
        )
        journal = books.post(self.wallet, self.kind, abs(self.credit_minor), self.moves, cause)
        if max(map(abs, vars(journal.balances).values())) > _LARGEST_BALANCE_MINOR:
            largest = format_minor(_LARGEST_BALANCE_MINOR, journal.currency)
            raise Problem(422, "balance_too_large", f"No account may pass {largest}.", field="amount")
        return journal


async def open_wallet(
    database: Database, wallet: WalletKey, *, pool: str | None = None, actor: str | None = None
) -> None:
    """Opens a new wallet, or reopens a closed one. Without `pool`, a new wallet is in the main pool."""
    async with store.writing(database, [wallet]) as (_, books):
        books.open(wallet, pool or MAIN_POOL)
        if pool and (its_pool := books.heads[wallet].pool) != pool:
            detail = (
                f"The wallet {wallet} is in the pool {its_pool}, and a wallet's pool never changes. "
                f"Open a wallet with another id in the pool {pool}."
            )
            raise Problem(409, "wallet_in_another_pool", detail, field="pool")
        books.set_status(wallet, WalletStatus.OPEN, actor)


async def close_wallet(database: Database, wallet: WalletKey, actor: str) -> None:
    """Closes an empty wallet. A wallet that is closed already is left as it is.

    The processor may admit a payment just after the check. No money is lost then: the ledger refuses to
    fund a payout, and a collection that succeeds reopens the wallet.
    """
    async with store.writing(database, [wallet]) as (connection, books):
        if (head := books.heads.get(wallet)) is None:
            raise no_such_wallet(wallet)
        if head.closed:
            return
        _require_empty(wallet, head)
        if unresolved := await store.count_unresolved_payments(connection, wallet):
            payments = "1 unresolved payment" if unresolved == 1 else f"{unresolved:,} unresolved payments"
            detail = f"The wallet {wallet} has {payments}. It can be closed when all its payments have ended."
            raise Problem(409, "wallet_in_use", detail)
        books.set_status(wallet, WalletStatus.CLOSED, actor)


def _require_empty(wallet: WalletKey, head: Head) -> None:
    remaining = [
        f"{format_minor(abs(amount), wallet.currency)} {account}"
        for account in _ACCOUNTS_OF_THE_MERCHANT
        if (amount := getattr(head.balances, account))
    ]
    if remaining:
        detail = f"The wallet {wallet} has {' and '.join(remaining)}. Only an empty wallet can be closed."
        raise Problem(409, "wallet_not_empty", detail)


async def carry_out(database: Database, request: JournalRequest) -> Journal:
    """Books the request once. It may not take more than is available, so an operator cannot cause a debt."""
    async with store.writing(database, [request.wallet]) as (connection, books):
        if known := (await store.written(connection, [request.journal_id])).get(request.journal_id):
            if not request.matches(known):
                detail = "This Idempotency-Key was used for a different request."
                raise Problem(422, "idempotency_key_reused", detail, field="Idempotency-Key")
            return known
        if request.wallet not in books.heads:
            raise no_such_wallet(request.wallet)
        if books.heads[request.wallet].closed:
            detail = f"The wallet {request.wallet} is closed. Open it again first."
            raise Problem(409, "wallet_closed", detail)
        if not books.covers(request.wallet, request.moves):
            available = format_minor(books.heads[request.wallet].balances.available, request.wallet.currency)
            raise Problem(409, "insufficient_funds", f"Only {available} is available.", field="amount")
        return request.post(books)


async def release(database: Database, kind: JournalKind, placed_id: str, actor: str) -> Journal:
    """Releases all of a hold or a reserve. A second request gets the first release's journal."""
    async with reading(database, "ledger") as connection:
        placed = (await store.written(connection, [placed_id])).get(placed_id)
    if placed is None or placed.kind is not kind:
        raise Problem(404, f"{kind}_not_found", f"There is no {kind} {placed_id}.")
    request = JournalRequest(
        derive_id("release", placed_id),
        placed.wallet,
        _RELEASE_OF[kind],
        placed.amount_minor,
        placed.description,
        actor,
        releases=placed_id,
    )
    return await carry_out(database, request)


def fee_journal_id(receipt_scope: str, receipt: str) -> str:
    """People type these, so case and punctuation in the scope are ignored: "My-Bank" is "mybank".

    A slash is kept, because it separates a provider from one of its accounts.
    """
    scope = "".join(letter for letter in receipt_scope.lower() if letter.isalnum() or letter == "/")
    return derive_id("fee", scope, receipt.strip().upper())


async def book_fees(database: Database, fees: Sequence[JournalRequest]) -> list[FeeOutcome]:
    """The provider has taken the money already, so a fee is booked even if the wallet is low or closed."""
    outcomes: list[FeeOutcome] = []
    async with store.writing(database, (fee.wallet for fee in fees)) as (connection, books):
        known = await store.written(connection, (fee.journal_id for fee in fees))
        for fee in fees:
            if journal := known.get(fee.journal_id):
                outcomes.append("already_booked" if fee.matches(journal) else "conflict")
            elif fee.wallet in books.heads:
                known[fee.journal_id] = fee.post(books)
                outcomes.append("booked")
            else:
                outcomes.append("wallet_not_found")
    return outcomes
