"""What operators do to the books. Each journal's id derives from its cause, so a repeat books nothing."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from payonce.ledger import store
from payonce.ledger.books import Books, Moves
from payonce.ledger.queries.wallets import no_such_wallet
from payonce.runtime.database import Connection, Database
from payonce.runtime.http.problems import Problem
from payonce.runtime.outbox import changing, reading
from payonce.schemas.ids import derive_id
from payonce.schemas.ledger import Journal, JournalKind, WalletKey
from payonce.schemas.money import format_minor

# A ninth of what Postgres's bigint holds, so that a journal's entries and a wallet's accounts always add up.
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
_RELEASE_OF = {JournalKind.HOLD: JournalKind.HOLD_RELEASED, JournalKind.RESERVE: JournalKind.RESERVE_RELEASED}

FeeOutcome = Literal["booked", "already_booked", "conflict", "wallet_not_found"]


@dataclass(frozen=True)
class JournalRequest:
    """An operator's request for one journal."""

    journal_id: str
    wallet: WalletKey
    kind: JournalKind
    credit_minor: int  # to `available`; negative for a debit
    description: str
    actor: str
    payment_id: str | None = None
    releases: str | None = None
    receipt: str | None = None

    @property
    def moves(self) -> Moves:
        return {"available": self.credit_minor, _ACCOUNT_OF[self.kind]: -self.credit_minor}

    def is_met_by(self, journal: Journal) -> bool:
        credited = journal.entries.available + journal.entries.owed
        return (journal.wallet, journal.kind, credited) == (self.wallet, self.kind, self.credit_minor)

    def post(self, books: Books) -> Journal:
        journal = books.post(
            self.wallet,
            self.kind,
            abs(self.credit_minor),
            self.moves,
            description=self.description,
            journal_id=self.journal_id,
            actor=self.actor,
            payment_id=self.payment_id,
            releases=self.releases,
            receipt=self.receipt,
        )
        if max(map(abs, vars(journal.balances).values())) > _LARGEST_BALANCE_MINOR:
            largest = format_minor(_LARGEST_BALANCE_MINOR, journal.currency)
            raise Problem(422, "balance_too_large", f"No account may pass {largest}.", field="amount")
        return journal


@asynccontextmanager
async def _writing(
    database: Database, wallets: Iterable[WalletKey]
) -> AsyncIterator[tuple[Connection, Books]]:
    async with changing(database, published=True) as change, store.booking(change, wallets) as books:
        yield change.connection, books


async def open_wallet(database: Database, wallet: WalletKey) -> None:
    async with _writing(database, [wallet]) as (_, books):
        books.open(wallet)


async def carry_out(database: Database, order: JournalRequest) -> Journal:
    """Refuses to take more than is available: only what a provider has done may leave a merchant owing."""
    async with _writing(database, [order.wallet]) as (connection, books):
        if known := (await store.written(connection, [order.journal_id])).get(order.journal_id):
            if not order.is_met_by(known):
                detail = "This Idempotency-Key was used for a different request."
                raise Problem(422, "idempotency_key_reused", detail, field="Idempotency-Key")
            return known
        if order.wallet not in books.heads:
            raise no_such_wallet(order.wallet)
        if not books.covers(order.wallet, order.moves):
            available = format_minor(books.heads[order.wallet].balances.available, order.wallet.currency)
            raise Problem(409, "insufficient_funds", f"Only {available} is available.", field="amount")
        return order.post(books)


async def release(database: Database, kind: JournalKind, placed_id: str, actor: str) -> Journal:
    """Releases a hold or a reserve whole. Whoever asks again gets the first release."""
    async with reading(database, "ledger") as connection:
        placed = (await store.written(connection, [placed_id])).get(placed_id)
    if placed is None or placed.kind is not kind:
        raise Problem(404, f"{kind}_not_found", f"There is no {kind} {placed_id}.")
    order = JournalRequest(
        derive_id("release", placed_id),
        placed.wallet,
        _RELEASE_OF[kind],
        placed.amount_minor,
        placed.description,
        actor,
        releases=placed_id,
    )
    return await carry_out(database, order)


async def book_fees(database: Database, fees: Sequence[JournalRequest]) -> list[FeeOutcome]:
    """The provider has taken these already, so a wallet that cannot cover one owes the rest."""
    outcomes: list[FeeOutcome] = []
    async with _writing(database, (fee.wallet for fee in fees)) as (connection, books):
        known = await store.written(connection, (fee.journal_id for fee in fees))
        for fee in fees:
            if journal := known.get(fee.journal_id):
                outcomes.append("already_booked" if fee.is_met_by(journal) else "conflict")
            elif fee.wallet in books.heads:
                known[fee.journal_id] = fee.post(books)
                outcomes.append("booked")
            else:
                outcomes.append("wallet_not_found")
    return outcomes
