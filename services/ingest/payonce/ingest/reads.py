"""Reads a merchant's payments from the processor's views. A change is shown only after Kafka has it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import Query
from psycopg.rows import DictRow
from pydantic import TypeAdapter

from payonce.runtime.database import (
    Connection,
    Database,
    fetch_all,
    fetch_one,
    fetch_value,
    load_queries,
    uuid_array,
)
from payonce.runtime.http.paging import BY_AGE, Moment, Page, PageRequest
from payonce.runtime.http.problems import Problem
from payonce.runtime.outbox import reading
from payonce.schemas.base import Label
from payonce.schemas.dead_letters import DeadLetter
from payonce.schemas.ids import Slug, Uuid
from payonce.schemas.payments import FINAL, Payment, Status
from payonce.schemas.requests import Kind
from payonce.schemas.views import BatchView, Conflict, PaymentDetail, PaymentView, Total

SQL = load_queries("payonce.ingest", "payments")
MOST_CONFLICTS = 1000
MOST_REFUSALS = 20

Statuses = Annotated[list[Status] | None, Query(alias="status", description="Repeat it for any of several")]

_BY_ID: TypeAdapter[str] = TypeAdapter(Uuid)


@dataclass
class Filters:
    statuses: Statuses = None
    kind: Kind | None = None
    wallet_id: Annotated[Slug | None, Query(alias="walletId")] = None
    batch_id: Annotated[Uuid | None, Query(alias="batchId")] = None
    reference: Label | None = None
    refund_of: Annotated[Uuid | None, Query(alias="refundOf")] = None
    since: Annotated[Moment | None, Query(alias="from", description="Created at or after")] = None
    until: Annotated[Moment | None, Query(alias="to", description="Created before")] = None


def not_found(what: str) -> Problem:
    detail = (
        f"You have no {what} with this id. If you have just sent it, it may still be on its way: "
        "ask again, or send it again unchanged. Do not use new ids."
    )
    if what == "batch":
        detail += " A payment that was sent before stays in its first batch."
    return Problem(404, f"{what}_not_found", detail)


async def read_payment(database: Database, merchant_id: str, payment_id: str) -> PaymentDetail | Problem:
    """Returns the payment, or a 404 that explains why there is none."""
    which = {"merchant_id": merchant_id, "payment_id": payment_id}
    async with reading(database, "processor") as connection:
        row = await fetch_one(connection, SQL["payment_with_history"], **which)
        conflicts = await fetch_all(connection, SQL["payment_conflicts"], **which, limit=MOST_CONFLICTS)
        letters = [] if row else await fetch_all(connection, SQL["refusals"], **which, limit=MOST_REFUSALS)
    if row:
        return PaymentDetail.model_validate(
            row["snapshot"] | {"history": row["history"], "conflicts": conflicts}
        )
    if any(not conflict["fields"] for conflict in conflicts):
        shown = [Conflict(**conflict).model_dump(mode="json") for conflict in conflicts]
        detail = "Your request was refused, because this id is not yours to use. It paid nothing."
        return Problem(404, "payment_id_taken", detail, conflicts=shown)
    return _refusal_problem(letters) if letters else not_found("payment")


def _refusal_problem(rows: Sequence[DictRow]) -> Problem:
    letters = [DeadLetter.model_validate_json(row["letter"]) for row in rows]
    detail = f"The request for this payment was refused, and paid nothing. {letters[0].cause}"
    shown = [
        {"origin": str(letter.origin), **letter.model_dump(mode="json", include={"code", "cause", "at"})}
        for letter in letters
    ]
    return Problem(404, "payment_not_found", detail, deadLetters=shown)


async def reference_holder(database: Database, merchant_id: str, reference: str, own_id: str) -> str | None:
    """Returns the id of the unresolved or paid collection that has this reference, if there is one.

    If the payment `own_id` already exists, the request is a repeat, and this returns `own_id` instead.
    """
    async with reading(database, "processor") as connection:
        rows = await _search(
            connection, "reference_holder", merchant_id=merchant_id, reference=reference, own_id=own_id
        )
    return rows[0]["payment_id"] if rows else None


async def admitted_ids(database: Database, merchant_id: str, payment_ids: Sequence[str]) -> set[str]:
    async with reading(database, "processor") as connection:
        rows = await fetch_all(
            connection, SQL["admitted"], merchant_id=merchant_id, ids=uuid_array(payment_ids)
        )
    return {row["payment_id"] for row in rows}


async def read_original(
    database: Database, merchant_id: str, original_id: str, own_id: str
) -> tuple[Payment, str | None]:
    """Returns the payment to refund, and the id of its unresolved or paid refund if there is one.

    If the refund `own_id` already exists, the request is a repeat, and the id returned is `own_id`.
    """
    async with reading(database, "processor") as connection:
        snapshot = await fetch_value(
            connection, SQL["payment"], merchant_id=merchant_id, payment_id=original_id
        )
        rows = await _search(
            connection, "refund_holder", merchant_id=merchant_id, original_id=original_id, own_id=own_id
        )
    if snapshot is None:
        raise not_found("payment")
    return Payment.model_validate_json(snapshot), rows[0]["payment_id"] if rows else None


async def list_payments(
    database: Database, merchant_id: str, filters: Filters, paging: PageRequest
) -> Page[PaymentView]:
    after_time, after_id = paging.after(BY_AGE) or (None, None)
    place = {"after_time": after_time, "after_id": after_id, "limit": paging.limit + 1}
    async with reading(database, "processor") as connection:
        rows = await _search(connection, "payments", merchant_id=merchant_id, **asdict(filters), **place)
    return paging.page(_views(rows), lambda payment: (payment.created_at, payment.payment_id))


async def read_batch(
    database: Database, merchant_id: str, batch_id: str, statuses: list[Status] | None, paging: PageRequest
) -> BatchView:
    which = {"merchant_id": merchant_id, "batch_id": batch_id}
    after_id = paging.after(_BY_ID)
    async with reading(database, "processor") as connection:
        # Count only for the first page. Counting for every page would make the time to read a whole batch
        # grow with the square of its size.
        summary = {} if after_id else await _batch_summary(connection, **which)
        rows = await _search(
            connection,
            "batch_payments",
            **which,
            statuses=statuses,
            after_id=after_id,
            limit=paging.limit + 1,
        )
    page = paging.page(_views(rows), lambda payment: payment.payment_id)
    return BatchView(batch_id=batch_id, payments=page.items, next_cursor=page.next_cursor, **summary)


async def _batch_summary(connection: Connection, **which: str) -> dict[str, Any]:
    figures = await _search(connection, "batch_figures", **which)
    conflicts = await _search(connection, "batch_conflicts", **which, limit=MOST_CONFLICTS)
    if not figures and not conflicts:
        raise not_found("batch")
    counts: Counter[str] = Counter()
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in figures:
        counts[row["status"]] += row["count"]
        sums[row["currency"]][row["status"]] = int(row["amount_minor"])
    return {
        "counts": {status: counts[status] for status in Status if counts[status]},
        "totals": {currency: _total(sums[currency]) for currency in sorted(sums)},
        "conflict_count": conflicts[0]["in_all"] if conflicts else 0,
        "conflicts": conflicts,
    }


def _total(by_status: Counter[str]) -> Total:
    return Total(
        amount_minor=by_status.total(),
        succeeded_minor=by_status[Status.SUCCEEDED],
        failed_minor=by_status[Status.FAILED],
        cancelled_minor=by_status[Status.CANCELLED],
        unresolved_minor=sum(amount for status, amount in by_status.items() if status not in FINAL),
    )


def _views(rows: Sequence[DictRow]) -> list[PaymentView]:
    return [PaymentView.model_validate_json(row["snapshot"]) for row in rows]


async def _search(connection: Connection, name: str, /, **parameters: Any) -> list[DictRow]:
    # Do not prepare the statement. The best index depends on the filters and on the size of the batch, so
    # Postgres must plan it each time.
    return await (await connection.execute(SQL[name], parameters, prepare=False)).fetchall()
