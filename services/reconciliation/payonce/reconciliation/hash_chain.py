"""Recomputes each journal's hash, to find an edit that was made with the database's triggers turned off."""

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
        # Otherwise, with old statistics, Postgres could choose to sort the whole table for each page.
        await connection.execute("set enable_seqscan = off; set enable_bitmapscan = off")
        while True:
            page = await fetch_all(
                connection, SQL["chain_page"], **after, since=work.since, until=work.until, limit=_PAGE
            )
            if differences := await _check_page(work, page):
                await work.add(differences)
            done += len(page)
            work.progress("Checking the hash chain", min(done, total), total)
            if len(page) < _PAGE:
                return
            after = {name: page[-1][name] for name in after}


async def _check_page(work: Workspace, page: list[dict[str, Any]]) -> list[Difference]:
    differences = []
    if after_gaps := [row for row in page if row["previous"] is None]:
        differences = [
            _difference(row, "chain_broken", "The journal before this one is missing.") for row in after_gaps
        ]
        # The topic has the missing journal's hash, so we can still check whether the next one was edited.
        keys = json.dumps([[row[name] for name in _KEY] for row in after_gaps])
        for found in await work.fetch("published_before", keys=keys):
            after_gaps[found["place"] - 1]["previous"] = found["hash"]
    return differences + [
        _difference(row, "journal_edited", "Its hash does not fit its content and the journal before it.")
        for row in page
        if row["previous"] is not None and not _hash_fits(row["journal"], row["previous"])
    ]


def _difference(row: dict[str, Any], kind: str, detail: str) -> Difference:
    return Difference(
        kind=kind,
        payment_id=row["payment_id"],
        amount_minor=row["amount_minor"],
        currency=row["currency"],
        reference="{merchant_id}/{wallet_id}/{currency}#{sequence}".format(**row),
        detail=detail,
    )


def _hash_fits(text: str, previous: str) -> bool:
    try:
        journal = Journal.model_validate_json(text)
    except ValidationError:
        return False
    return journal.hash == journal_hash(previous, vars(journal))
