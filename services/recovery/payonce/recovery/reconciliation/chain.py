"""Recomputes each journal's hash, which finds an edit made behind the database's triggers."""

from typing import Any

from pydantic import ValidationError

from payonce.recovery.reconciliation.report import Difference
from payonce.recovery.reconciliation.workspace import SQL, Workspace
from payonce.runtime.database import Database, fetch_all
from payonce.schemas.ledger import Journal, journal_hash

_PAGE = 2000


async def check_chain(database: Database, work: Workspace, total: int) -> None:
    after: dict[str, Any] = {"merchant_id": "", "wallet_id": "", "currency": "", "sequence": 0}
    done = 0
    async with database.session() as connection:
        # Or else a plan made from old statistics could sort the whole table for each page.
        await connection.execute("set enable_seqscan = off; set enable_bitmapscan = off")
        while True:
            page = await fetch_all(
                connection, SQL["chain_page"], **after, since=work.since, until=work.until, limit=_PAGE
            )
            if broken := [difference for row in page if (difference := _fault(row))]:
                await work.add(broken)
            done += len(page)
            work.progress("Checking the hash chain", min(done, total), total)
            if len(page) < _PAGE:
                return
            after = {name: page[-1][name] for name in after}


def _fault(row: dict[str, Any]) -> Difference | None:
    if row["previous"] is None:
        kind, detail = "chain_broken", "The journal before this one is missing."
    elif _is_sealed(row["journal"], row["previous"]):
        return None
    else:
        kind, detail = "journal_edited", "Its hash does not fit its content and the journal before it."
    return Difference(
        kind=kind,
        payment_id=row["payment_id"],
        amount_minor=row["amount_minor"],
        currency=row["currency"],
        reference="{merchant_id}/{wallet_id}/{currency}#{sequence}".format(**row),
        detail=detail,
    )


def _is_sealed(text: str, previous: str) -> bool:
    try:
        journal = Journal.model_validate_json(text)
    except ValidationError:
        return False
    return journal.hash == journal_hash(previous, vars(journal))
