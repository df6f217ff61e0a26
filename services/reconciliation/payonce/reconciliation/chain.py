"""Recomputes each journal's hash, which finds an edit made behind the database's triggers."""

import json
from typing import Any

from pydantic import ValidationError

from payonce.reconciliation.report import Difference
from payonce.reconciliation.workspace import SQL, Workspace
from payonce.runtime.database import Database, fetch_all
from payonce.schemas.ledger import Journal, journal_hash

_PAGE = 2000
_KEY = ("merchant_id", "wallet_id", "currency", "sequence")


async def check_chain(database: Database, work: Workspace, total: int) -> None:
    after: dict[str, Any] = dict(zip(_KEY, ("", "", "", 0), strict=True))
    done = 0
    async with database.session() as connection:
        # Or else a plan made from old statistics could sort the whole table for each page.
        await connection.execute("set enable_seqscan = off; set enable_bitmapscan = off")
        while True:
            page = await fetch_all(
                connection, SQL["chain_page"], **after, since=work.since, until=work.until, limit=_PAGE
            )
            if faults := await _faults(work, page):
                await work.add(faults)
            done += len(page)
            work.progress("Checking the hash chain", min(done, total), total)
            if len(page) < _PAGE:
                return
            after = {name: page[-1][name] for name in after}


async def _faults(work: Workspace, page: list[dict[str, Any]]) -> list[Difference]:
    faults = []
    if orphans := [row for row in page if row["previous"] is None]:
        faults = [_fault(row, "chain_broken", "The journal before this one is missing.") for row in orphans]
        # The topic knows the missing journal's hash, so a deletion cannot hide an edit of the next.
        keys = json.dumps([[row[name] for name in _KEY] for row in orphans])
        for found in await work.fetch("published_before", keys=keys):
            orphans[found["place"] - 1]["previous"] = found["hash"]
    return faults + [
        _fault(row, "journal_edited", "Its hash does not fit its content and the journal before it.")
        for row in page
        if row["previous"] is not None and not _is_sealed(row["journal"], row["previous"])
    ]


def _fault(row: dict[str, Any], kind: str, detail: str) -> Difference:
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
