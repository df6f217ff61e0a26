"""What operators can do with cases. The API and the console both use it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from payonce.directory.audit import audit
from payonce.directory.holders import active_operators
from payonce.recovery.case_store import SQL, read_cases, save, with_histories
from payonce.recovery.checker import request_extra_queries
from payonce.recovery.rules import cases as rules
from payonce.recovery.rules.cases import CaseActionRefused
from payonce.runtime.database import Database, fetch_all, uuid_array
from payonce.runtime.http.paging import BY_AGE, Moment, Page, PageRequest
from payonce.runtime.outbox import changing, reading
from payonce.schemas.base import Label, Model, utc_now
from payonce.schemas.cases import Case
from payonce.schemas.evidence import Verdict
from payonce.schemas.ids import Slug, Uuid
from payonce.schemas.money import MAX_AMOUNT_MINOR, Currency
from payonce.schemas.requests import Kind

MOST_AT_ONCE = 5000

# Case ids, each with the version that the operator saw, or None for whichever is current.
Selection = Mapping[str, int | None]

_MATCHING = f"with matching as not materialized ({SQL['matching']})\n"


class CaseFilter(Model):
    status: Literal["open", "closed"] | None = None
    payment_id: Uuid | None = None
    reason: Label | None = None
    provider: Label | None = None
    merchant_id: Slug | None = None
    kind: Kind | None = None
    currency: Currency | None = None
    owner: Slug | None = None
    unassigned: bool | None = None
    awaiting_approval: bool | None = None
    opened_from: Moment | None = None
    opened_to: Moment | None = None
    min_amount_minor: Annotated[int, Field(ge=0, le=MAX_AMOUNT_MINOR)] | None = None

    def parameters(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in CaseFilter.model_fields}


class Tally(Model):
    """The count and total of the cases that have one reason and currency."""

    reason: str
    currency: str
    count: int
    amount_minor: int
    oldest_opened_at: datetime


@dataclass(frozen=True)
class CaseGroup:
    """A group of cases on which any action would have the same effect."""

    example: Case
    count: int
    amount_minor: int
    changed: bool  # whether the cases have changed since the operator saw them
    selection: dict[str, int]


@dataclass(frozen=True)
class ActionResult:
    """The result of one action on several cases."""

    done: list[Case]
    refused: dict[str, CaseActionRefused]  # by case id


@dataclass(frozen=True)
class CaseService:
    database: Database
    require_second_operator: bool

    async def find(self, wanted: CaseFilter, paging: PageRequest) -> Page[Case]:
        """Returns a page of the matching cases, oldest first."""
        after_at, after_id = paging.after(BY_AGE) or (None, None)
        position = {"after_at": after_at, "after_id": after_id, "limit": paging.limit + 1}
        async with reading(self.database, "recovery") as connection:
            rows = await fetch_all(connection, _MATCHING + SQL["page"], **wanted.parameters(), **position)
        return paging.page(read_cases(rows), lambda case: (case.opened_at, case.case_id))

    async def tally(self, wanted: CaseFilter) -> list[Tally]:
        async with reading(self.database, "recovery") as connection:
            rows = await fetch_all(connection, _MATCHING + SQL["tally"], **wanted.parameters())
        return [Tally(**row) for row in rows]

    async def survey(self, wanted: CaseFilter, seen: Selection | None = None) -> list[CaseGroup]:
        """Groups the oldest `MOST_AT_ONCE` matching cases for a preview. `seen` limits it to those cases."""
        versions = None if seen is None else json.dumps(seen)
        chosen = {"seen": versions, "ids": uuid_array(seen or ()), "limit": MOST_AT_ONCE}
        async with reading(self.database, "recovery") as connection:
            rows = await fetch_all(connection, _MATCHING + SQL["alike"], **wanted.parameters(), **chosen)
        return [
            CaseGroup(
                Case.model_validate_json(row["example"]),
                row["count"],
                int(row["amount_minor"]),
                row["changed"],
                row["selection"],
            )
            for row in rows
        ]

    async def get(self, case_id: str) -> Case | None:
        """The case's history also includes the answers to queries made since the case last changed."""
        async with reading(self.database, "recovery") as connection:
            stored = read_cases(await fetch_all(connection, SQL["get"], case_id=case_id))
            cases = await with_histories(connection, stored)
        return cases[0] if cases else None

    async def assign(self, operator: str, selection: Selection, owner: str | None) -> ActionResult:
        async with self.database.connection() as connection:
            known = owner is None or owner in await active_operators(connection)
        if not known:
            refusal = CaseActionRefused("unknown_operator", f"No operator is called {owner}.")
            return ActionResult([], dict.fromkeys(selection, refusal))
        return await self._act(
            operator, selection, lambda case, now: [rules.assign(case, operator, now, owner=owner)]
        )

    async def recheck(self, operator: str, selection: Selection) -> ActionResult:
        return await self._act(operator, selection, lambda case, now: [rules.recheck(case, operator, now)])

    async def decide(
        self,
        operator: str,
        selection: Selection,
        outcome: Verdict,
        evidence: str,
        receipt: str | None = None,
        statement_by: str | None = None,
    ) -> ActionResult:
        """Makes a proposal. If no second operator is required, it also approves the proposal."""

        def decide(case: Case, now: datetime) -> list[Case]:
            proposed = rules.propose(
                case,
                operator,
                now,
                outcome=outcome,
                evidence=evidence,
                receipt=receipt,
                statement_by=statement_by,
            )
            if self.require_second_operator:
                return [proposed]
            return [proposed, rules.approve(proposed, operator, now, alone=True)]

        return await self._act(operator, selection, decide)

    async def approve(self, operator: str, selection: Selection) -> ActionResult:
        alone = not self.require_second_operator
        return await self._act(
            operator, selection, lambda case, now: [rules.approve(case, operator, now, alone=alone)]
        )

    async def reject(self, operator: str, selection: Selection, reason: str | None = None) -> ActionResult:
        return await self._act(
            operator, selection, lambda case, now: [rules.reject(case, operator, now, reason=reason)]
        )

    async def _act(
        self, operator: str, selection: Selection, rule: Callable[[Case, datetime], list[Case]]
    ) -> ActionResult:
        """Applies the rule to every case in one transaction. If it refuses one, the rest still go ahead."""
        refused: dict[str, CaseActionRefused] = {}
        snapshots: list[Case] = []
        async with changing(self.database, published=True) as change:
            rows = await fetch_all(change.connection, SQL["lock"], ids=uuid_array(selection))
            stored, now = {case.case_id: case for case in read_cases(rows)}, utc_now()
            for case_id, version in selection.items():
                try:
                    snapshots += rule(_require_unchanged(stored.get(case_id), version), now)
                except CaseActionRefused as refusal:
                    refused[case_id] = refusal
            done = list({case.case_id: case for case in await save(change, snapshots)}.values())
            await request_extra_queries(
                change.connection, [case.payment_id for case in done if case.type == "case.rechecked"]
            )
            for action, detail in dict.fromkeys((case.type, case.actions[-1].detail) for case in snapshots):
                subjects = [
                    one.case_id for one in snapshots if (one.type, one.actions[-1].detail) == (action, detail)
                ]
                await audit(change.connection, operator, action, subjects, detail)
        return ActionResult(done, refused)


def _require_unchanged(case: Case | None, version: int | None) -> Case:
    if case is None:
        raise CaseActionRefused("case_not_found", "No case has this id.")
    if version not in (None, case.version):
        raise CaseActionRefused("case_changed", "This case has changed since you saw it. Look again.")
    return case
