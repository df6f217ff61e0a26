"""Increase's Real-Time Payments transfers: create, retrieve, list, and signed webhooks."""

import bisect
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Self

from aiohttp import web
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json
from standardwebhooks.webhooks import Webhook

from payonce.local.simulators import increase_wording as wording
from payonce.local.simulators.behaviours import Plan
from payonce.local.simulators.courier import Callback
from payonce.local.simulators.engine import Engine, Reply, failure_code, json_reply, read_object
from payonce.local.simulators.faults import Call
from payonce.local.simulators.record import Operation, payment_id_in
from payonce.local.simulators.settings import IncreaseAccount
from payonce.schemas.base import utc_now

PATH = "/real_time_payments_transfers"

_Text = Annotated[str, Field(min_length=1, max_length=140, pattern=r"^[ -~À-ÿ]*$")]


class _NewTransfer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    source_account_number_id: str
    amount: Annotated[int, Field(ge=1, le=1_000_000_000)]
    creditor_name: Annotated[str, Field(min_length=1, max_length=140)]
    unstructured_remittance_information: _Text
    account_number: Annotated[str, Field(pattern=r"^[A-Za-z0-9]{1,34}$")] | None = None
    routing_number: Annotated[str, Field(pattern=r"^[0-9]{9}$")] | None = None
    external_account_id: Annotated[str, Field(min_length=1)] | None = None
    debtor_name: _Text | None = None
    ultimate_debtor_name: _Text | None = None
    ultimate_creditor_name: _Text | None = None
    require_approval: bool = False

    @model_validator(mode="after")
    def _names_one_payee(self) -> Self:
        by_number = self.external_account_id is None
        if (self.account_number is not None, self.routing_number is not None) != (by_number, by_number):
            raise ValueError("give account_number and routing_number, or external_account_id alone")
        digits = self.routing_number
        if (
            digits
            and sum(int(digit) * weight for digit, weight in zip(digits, (3, 7, 1) * 3, strict=True)) % 10
        ):
            raise ValueError("routing_number fails its check digit")
        return self


class _Listing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cursor: Annotated[int, Field(ge=0)] | None = None
    limit: Annotated[int, Field(ge=1, le=100)] = 100
    account_id: str = wording.ACCOUNT_ID
    external_account_id: str | None = None
    idempotency_key: str | None = None
    statuses: str | None = Field(None, alias="status.in")
    after: AwareDatetime | None = Field(None, alias="created_at.after")
    on_or_after: AwareDatetime | None = Field(None, alias="created_at.on_or_after")
    before: AwareDatetime | None = Field(None, alias="created_at.before")
    on_or_before: AwareDatetime | None = Field(None, alias="created_at.on_or_before")

    def admits(self, transfer: dict[str, Any]) -> bool:
        return (
            self.account_id == wording.ACCOUNT_ID
            and self.external_account_id in (None, transfer["external_account_id"])
            and (self.statuses is None or transfer["status"] in self.statuses.split(","))
        )


class Increase:
    def __init__(self, engine: Engine, account: IncreaseAccount, public_url: str | None) -> None:
        self._engine, self._record, self._account = engine, engine.record, account
        self._authorization = f"Bearer {account.api_key}"
        self._webhook_url = public_url and public_url.rstrip("/") + "/callbacks/increase"
        self._signer = Webhook(account.webhook_secret.encode())  # Increase does not base64-decode it

    def routes(self) -> list[web.RouteDef]:
        return [web.post(PATH, self._post), web.get(PATH, self._list), web.get(PATH + "/{id}", self._get)]

    def settlement(self, operation: Operation) -> dict[str, Any]:
        return {}

    def false_reply(self, name: str, call: Call) -> Reply:
        return wording.error(500, "internal_server_error", "Something went wrong on our side.")

    def callback(self, operation: Operation, plan: Plan) -> Callback | None:
        if not self._webhook_url:
            return None
        event_id = "event_" + operation.id[-20:]
        body = to_json(
            {
                "id": event_id,
                "type": "event",
                "created_at": operation.at,
                "category": "real_time_payments_transfer.updated",
                "associated_object_type": "real_time_payments_transfer",
                "associated_object_id": operation.id,
            }
        )

        def headers() -> dict[str, str]:
            now = utc_now()
            return {
                "webhook-id": event_id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": self._signer.sign(event_id, now, body.decode()),
            }

        return Callback(operation.payment_id, self._webhook_url, body, retries=7, headers=headers)

    async def _answer(self, request: web.Request, call: Call, act: Callable[[Plan], Reply]) -> web.Response:
        given = request.headers.get("Authorization")
        denial = (
            None
            if given == self._authorization
            else wording.bad_key("no_credential" if given else "no_header")
        )
        return await self._engine.answer(
            request, call, denial, lambda plan: wording.REFUSALS.get(plan.instead or "") or act(plan)
        )

    async def _post(self, request: web.Request) -> web.Response:
        body = await read_object(request)
        key = request.headers.get("Idempotency-Key")
        account = str(body.get("external_account_id") or body.get("account_number")) if body else None
        call = Call("submit", "transfer", payment_id_in(key), account)
        return await self._answer(request, call, lambda plan: self._create(body, key, call, plan))

    def _create(self, body: dict[str, Any] | None, key: str | None, call: Call, plan: Plan) -> Reply:
        if body is None:
            return wording.error(400, "malformed_request_error", "The body is not a JSON object.")
        if key is not None and not (0 < len(key) <= 200 and key.isascii()):
            return wording.invalid(("Idempotency-Key", "Use 1 to 200 characters."))
        if earlier := self._record.latest(key, "transfer"):
            return self._replay(earlier, body)
        try:
            wanted = _NewTransfer.model_validate(body)
        except ValidationError as error:
            return wording.unacceptable(error)
        if wanted.source_account_number_id != self._account.source_account_number_id:
            return wording.invalid(("source_account_number_id", "No such Account Number."))
        hold = "pending_approval" if wanted.require_approval else plan.hold
        code = failure_code(plan.code, "transfer")
        later = hold or plan.settle_after is not None or plan.callback_early
        now = utc_now()
        transfer = Operation(
            id=wording.new_transfer_id(),
            provider="increase",
            kind="payout",
            state="pending" if later else "failed" if code else "paid",
            amount_minor=wanted.amount,
            currency="USD",
            account=call.account or "",
            created_at=now,
            at=now,
            payment_id=call.payment_id,
            key=key,
            code=code,
            hold=hold,
            request=body,
        )
        reply = json_reply(200, wording.present(transfer))
        if later:
            return self._engine.take_on(transfer, plan, reply)
        self._record.operations.append(transfer)
        return reply

    def _replay(self, earlier: Operation, body: dict[str, Any]) -> Reply:
        if earlier.request != body:
            title = "The idempotency key was used with other arguments."
            return wording.error(409, "idempotency_key_already_used_error", title, resource_id=earlier.id)
        if self._engine.switches.replay_shows_first_status:
            earlier = self._record.operations.find(earlier.id)[0]
        return json_reply(200, wording.present(earlier), {"Idempotent-Replayed": "true"})

    async def _get(self, request: web.Request) -> web.Response:
        id = request.match_info["id"]

        def act(plan: Plan) -> Reply:
            transfer = self._record.latest(id, "transfer")
            if transfer is None or transfer.id != id or plan.instead == "query_not_found":
                return wording.NOT_FOUND
            return json_reply(200, wording.as_asked(transfer, plan))

        known = self._record.latest(id, "transfer")
        call = Call(
            "query", "transfer", known.payment_id if known else None, known.account if known else None
        )
        return await self._answer(request, call, act)

    async def _list(self, request: web.Request) -> web.Response:
        key = request.query.get("idempotency_key")
        known = self._record.latest(key, "transfer")
        call = Call("query", "transfer", payment_id_in(key), known.account if known else None)
        return await self._answer(request, call, lambda plan: self._page(dict(request.query), plan))

    def _page(self, query: dict[str, str], plan: Plan) -> Reply:
        try:
            listing = _Listing.model_validate(query)
        except ValidationError as error:
            return wording.unacceptable(error)
        if listing.idempotency_key is not None:
            found = self._record.latest(listing.idempotency_key, "transfer")
            shown = [wording.as_asked(found, plan)] if found and plan.instead != "query_not_found" else []
            return json_reply(200, {"data": list(filter(listing.admits, shown)), "next_cursor": None})
        first, end = self._span(listing)
        page: list[dict[str, Any]] = []
        while end > first and len(page) < listing.limit:  # newest first
            end -= 1
            transfer = self._record.operations[self._record.transfer_lines[end]]
            if transfer.state == "pending":
                transfer = self._record.latest(transfer.id, "transfer") or transfer
            if listing.admits(presented := wording.present(transfer)):
                page.append(presented)
        return json_reply(200, {"data": page, "next_cursor": str(end) if end > first else None})

    def _span(self, listing: _Listing) -> tuple[int, int]:
        """The positions of the transfers that the cursor and the times leave."""
        lines = self._record.transfer_lines

        def position(search: Callable[..., int], time: datetime | None, otherwise: int) -> int:
            if time is None:
                return otherwise
            return search(lines, time, key=lambda line: self._record.operations[line].created_at)

        first = max(
            position(bisect.bisect_right, listing.after, 0),
            position(bisect.bisect_left, listing.on_or_after, 0),
        )
        end = min(
            position(bisect.bisect_left, listing.before, len(lines)),
            position(bisect.bisect_right, listing.on_or_before, len(lines)),
        )
        return first, end if listing.cursor is None else min(end, listing.cursor)
