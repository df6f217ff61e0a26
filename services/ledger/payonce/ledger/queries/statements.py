"""Reads a wallet's statement. It has a line for each journal, with the balances after that journal."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, TypeAdapter

from payonce.files import spreadsheet
from payonce.ledger.queries.wallets import SQL, Balances, balance_fields, find_wallet
from payonce.runtime.database import Database, fetch_all, fetch_value
from payonce.runtime.http.paging import MAX_PAGE_SIZE, Moment, Page, PageRequest, Paging
from payonce.runtime.outbox import reading
from payonce.schemas.ledger import Accounts, JournalKind, WalletKey
from payonce.schemas.money import from_minor

CSV_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}

_CURSOR: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=1, lt=2**62)])
_TEXT_COLUMNS = ("sequence", "at", "kind", "paymentId", "receipt", "description", "currency")
_MONEY_COLUMNS = ("amount", "change", "posted", "pending", "held", "reserved", "available", "owed")


class Line(Balances):
    sequence: int
    at: datetime
    kind: JournalKind
    amount_minor: int
    change_minor: int = Field(
        description="The change in posted minus owed. It is zero if money only moved within the wallet."
    )
    description: str
    payment_id: str | None
    journal_id: str | None
    receipt: str | None
    actor: str | None = Field(description="The operator who booked it; not shown to merchants")


@dataclass(frozen=True)
class StatementQuery:
    """Selects the lines from `since`, up to but not including `until`."""

    paging: PageRequest
    since: datetime | None = None
    until: datetime | None = None
    newest_first: bool = False
    as_csv: bool = False


async def _statement_query(
    paging: Paging,
    since: Annotated[Moment | None, Query(alias="from")] = None,
    until: Annotated[Moment | None, Query(alias="to", description="Exclusive")] = None,
    order: Literal["oldest", "newest"] = "oldest",
    format: Literal["json", "csv"] = "json",
) -> StatementQuery:
    return StatementQuery(paging, since, until, order == "newest", format == "csv")


StatementRequest = Annotated[StatementQuery, Depends(_statement_query)]


async def answer_statement(
    database: Database, wallet: WalletKey, query: StatementQuery, *, show_actors: bool
) -> Response:
    if query.as_csv:
        return await statement_csv(database, wallet, query)
    page = await statement_page(database, wallet, query, show_actors=show_actors)
    return Response(page.model_dump_json(), media_type="application/json")


async def statement_page(
    database: Database, wallet: WalletKey, query: StatementQuery, *, show_actors: bool = True
) -> Page[Line]:
    sequences = await _sequences(database, wallet, query)
    lines = await _lines(database, wallet, sequences[: query.paging.limit + 1], show_actors=show_actors)
    return query.paging.page(lines, lambda line: line.sequence)


async def statement_csv(database: Database, wallet: WalletKey, query: StatementQuery) -> Response:
    """Streams every line, in major units. It holds no database connection while a slow client reads."""
    sequences = await _sequences(database, wallet, query)

    async def chunks() -> AsyncIterator[str]:
        yield spreadsheet.csv_file(_TEXT_COLUMNS + _MONEY_COLUMNS)
        for start in range(0, len(sequences), MAX_PAGE_SIZE):
            lines = await _lines(
                database, wallet, sequences[start : start + MAX_PAGE_SIZE], show_actors=False
            )
            yield spreadsheet.csv_text(_cells(line, wallet.currency) for line in lines)

    headers = spreadsheet.download_headers(f"{wallet.wallet_id}-{wallet.currency}.csv")
    return StreamingResponse(chunks(), headers=headers, media_type=spreadsheet.MEDIA_TYPE)


async def lines_of_payment(database: Database, payment_id: str) -> list[Line]:
    async with reading(database, "ledger") as connection:
        rows = await fetch_all(connection, SQL["lines_of_payment"], payment_id=payment_id)
    return [_line(row, show_actors=True) for row in rows]


async def _sequences(database: Database, wallet: WalletKey, query: StatementQuery) -> range:
    """The sequence numbers of the lines after the cursor, in the order that was asked for."""
    cursor = query.paging.after(_CURSOR)
    async with reading(database, "ledger") as connection:

        async def last_before(at: datetime | None) -> int:
            return await fetch_value(connection, SQL["last_sequence_before"], **wallet._asdict(), at=at) or 0

        await find_wallet(connection, wallet)
        before = await last_before(query.since) if query.since else 0
        last = await last_before(query.until)
    if query.newest_first:
        return range(min(last, cursor - 1) if cursor else last, before, -1)
    return range(max(before, cursor or 0) + 1, last + 1)


async def _lines(database: Database, wallet: WalletKey, sequences: range, *, show_actors: bool) -> list[Line]:
    if not sequences:
        return []
    # We need not wait for Kafka here, because `_sequences` waited until these journals were published.
    async with database.connection() as connection:
        rows = await fetch_all(
            connection, SQL["lines"], **wallet._asdict(), first=min(sequences), last=max(sequences)
        )
    return [_line(row, show_actors=show_actors) for row in rows[:: sequences.step]]


def _line(row: dict[str, Any], *, show_actors: bool) -> Line:
    entries = Accounts(**row["entries"])
    derived = {"change_minor": entries.posted + entries.owed, "actor": row["actor"] if show_actors else None}
    return Line.model_validate(row | balance_fields(Accounts(**row["balances"])) | derived)


def _cells(line: Line, currency: str) -> list[object]:
    text = [line.sequence, line.at, line.kind, line.payment_id, line.receipt, line.description, currency]
    return [*text, *(from_minor(getattr(line, f"{name}_minor"), currency) for name in _MONEY_COLUMNS)]
