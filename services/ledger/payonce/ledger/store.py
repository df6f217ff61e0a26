"""Reads and writes the books in Postgres. Every write applies records that are also on `ledger-result`."""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from psycopg.errors import UniqueViolation

from payonce.ledger.books import Books, Head
from payonce.ledger.payments import Judged
from payonce.runtime.database import (
    Connection,
    Database,
    execute,
    fetch_all,
    fetch_one,
    fetch_value,
    json_array,
    load_queries,
    to_json,
    uuid_array,
)
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.outbox import Change, changing
from payonce.schemas.base import utc_now
from payonce.schemas.ledger import (
    Accounts,
    FundingRefused,
    Journal,
    LedgerEvent,
    Noted,
    Standing,
    WalletKey,
    WalletOpened,
    WalletStatusChanged,
    journal_hash,
)
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.ledger", "books")
_EARLY_AT_ONCE = 1000


@asynccontextmanager
async def booking(change: Change, wallets: Iterable[WalletKey]) -> AsyncIterator[Books]:
    """Locks the wallets. What the block decides is stored, and queued for `ledger-result`."""
    books = Books(await _lock(change.connection, wallets), utc_now())
    yield books
    texts = change.emit(Topic.LEDGER_RESULT, books.snapshots)
    try:
        await apply(change.connection, books.snapshots, texts)
    except UniqueViolation as error:
        # The locks do not stop two copies from opening the same new wallet, or from booking one fee into two
        # wallets. The copy that loses tries again, and then sees what the other wrote.
        raise Outage(f"Another copy wrote the same thing first ({error.diag.constraint_name})") from error


@asynccontextmanager
async def writing(
    database: Database, wallets: Iterable[WalletKey]
) -> AsyncIterator[tuple[Connection, Books]]:
    """Like `booking`, in a transaction of its own. The block ends only when Kafka has the records."""
    async with changing(database, published=True) as change, booking(change, wallets) as books:
        yield change.connection, books


async def count_unresolved_payments(connection: Connection, wallet: WalletKey) -> int:
    """Raises Outage unless the processor has caught up, because a restored database may lack a payment."""
    await execute(connection, SQL["require_processor"])
    count: int = await fetch_value(connection, SQL["count_unresolved_payments"], **wallet._asdict())
    return count


async def judged(connection: Connection, payment_ids: Iterable[str]) -> dict[str, Judged]:
    rows = await fetch_all(connection, SQL["judged"], ids=uuid_array(payment_ids))
    return {row["payment_id"]: Judged(row["payment_version"], Standing(row["standing"])) for row in rows}


async def written(connection: Connection, journal_ids: Iterable[str]) -> dict[str, Journal]:
    """Returns the journals with these ids that exist. Only an operator's journal has an id."""
    rows = await fetch_all(connection, SQL["written"], ids=uuid_array(journal_ids))
    return {row["journal_id"]: Journal(**row) for row in rows}


async def apply(connection: Connection, snapshots: Sequence[LedgerEvent], texts: Sequence[str]) -> None:
    """`texts` has the JSON of each snapshot."""
    for query, kinds in (
        ("add_wallets", {WalletOpened}),
        ("add_status_changes", {WalletStatusChanged}),
        ("add_journals", {Journal}),
        ("add_unbooked", {FundingRefused, Noted}),
    ):
        if rows := [text for one, text in zip(snapshots, texts, strict=True) if type(one) in kinds]:
            await execute(connection, SQL[query], rows=f"[{','.join(rows)}]")


async def catch_up(connection: Connection, snapshots: Sequence[LedgerEvent]) -> None:
    """Applies the records that this database lacks.

    If partitions were added, a journal can arrive before the previous one. It waits for `finish_catch_up`.
    """
    if early := await _apply_in_order(connection, snapshots):
        rows = [(str(journal.wallet), journal.sequence, to_json(journal)) for journal in early]
        await execute(connection, SQL["add_early"], journals=json.dumps(rows))


async def finish_catch_up(connection: Connection) -> None:
    while True:
        async with connection.transaction():
            rows = await fetch_all(connection, SQL["take_early"], limit=_EARLY_AT_ONCE)
            if not rows:
                await execute(connection, SQL["mark_caught_up"])
                return
            journals = [Journal.model_validate_json(row["journal"]) for row in rows]
            if after_a_gap := await _apply_in_order(connection, journals):
                raise _journal_does_not_fit(after_a_gap[0].wallet, after_a_gap[0].sequence)


async def _apply_in_order(connection: Connection, snapshots: Sequence[LedgerEvent]) -> list[Journal]:
    """Returns the journals whose previous journal is missing. Raises Fatal if books and topic disagree."""
    heads = await _lock(connection, (snapshot.wallet for snapshot in snapshots))
    new: list[LedgerEvent] = []
    repeated: list[Journal] = []
    early: list[Journal] = []
    for snapshot in snapshots:
        head = heads.get(snapshot.wallet)
        if isinstance(snapshot, WalletOpened):
            if head:
                continue
            heads[snapshot.wallet] = Head(snapshot.at, pool=snapshot.pool)
        elif isinstance(snapshot, Journal):
            if head and snapshot.sequence <= head.sequence:
                repeated.append(snapshot)
                continue
            if not head or snapshot.sequence > head.sequence + 1:
                early.append(snapshot)
                continue
            if snapshot.hash != journal_hash(head.hash, vars(snapshot)):
                raise _journal_does_not_fit(snapshot.wallet, snapshot.sequence)
            heads[snapshot.wallet] = head.after(snapshot)
        new.append(snapshot)
    await apply(connection, new, [to_json(one) for one in new])
    if row := await fetch_one(connection, SQL["first_that_differs"], journals=json_array(repeated)):
        raise _journal_does_not_fit(
            WalletKey(row["merchant_id"], row["wallet_id"], row["currency"]), row["sequence"]
        )
    return early


async def _lock(connection: Connection, wallets: Iterable[WalletKey]) -> dict[WalletKey, Head]:
    keys = json.dumps(list(set(wallets)))
    # These are two statements because a statement that waited for a lock does not see the rows that the
    # lock's last holder added. It would miss that the wallet has just been closed.
    locked = await fetch_all(connection, SQL["lock_wallets"], keys=keys)
    # A wallet that was opened between the two statements is not locked, so it is left out.
    keys = json.dumps([(row["merchant_id"], row["wallet_id"], row["currency"]) for row in locked])
    rows = await fetch_all(connection, SQL["heads"], keys=keys)
    return {
        WalletKey(row["merchant_id"], row["wallet_id"], row["currency"]): Head(
            row["at"],
            row["sequence"],
            Accounts.model_validate_json(row["balances"]),
            row["hash"],
            row["pool"],
            row["closed"],
            row["status_version"],
        )
        for row in rows
    }


def _journal_does_not_fit(wallet: WalletKey, sequence: int) -> Fatal:
    return Fatal(
        f"Journal {sequence} of wallet {wallet} on ledger-result does not fit this database's books. "
        "Restore a copy of the database from before that journal, and the ledger will rebuild the rest."
    )
