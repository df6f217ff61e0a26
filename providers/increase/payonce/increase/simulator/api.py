"""Simulates Increase's Real-Time Payments transfers: create, retrieve, list, and signed webhooks."""

import bisect
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Self

from aiohttp import web
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_json
from standardwebhooks.webhooks import Webhook

from payonce.increase.simulator import wording
from payonce.increase.simulator.behaviours import OWN_BEHAVIOURS, TRANSFER, IncreaseSwitches
from payonce.providers.interface import AnyConnector
from payonce.runtime.settings import EnvironmentSettings, load
from payonce.schemas.base import utc_now
from payonce.simulation.behaviours import COMMON_BEHAVIOURS, Effects
from payonce.simulation.callbacks import Callback
from payonce.simulation.calls import Call, Reply, json_reply, payment_id_in, read_object
from payonce.simulation.engine import Engine
from payonce.simulation.history import Operation
from payonce.simulation.interface import ProviderSimulator, Setup
from payonce.simulation.planting import Planting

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


class _ListQuery(BaseModel):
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

    def matches(self, transfer: dict[str, Any]) -> bool:
        return (
            self.account_id == wording.ACCOUNT_ID
            and self.external_account_id in (None, transfer["external_account_id"])
            and (self.statuses is None or transfer["status"] in self.statuses.split(","))
        )


class _WebhookSettings(EnvironmentSettings):
    public_url: str | None = None  # without it, the simulator sends no webhooks


class IncreaseSimulator(ProviderSimulator[IncreaseSwitches]):
    rails = (TRANSFER,)
    behaviours = COMMON_BEHAVIOURS + OWN_BEHAVIOURS
    switches_class = IncreaseSwitches

    def __init__(self, engine: Engine, connector: AnyConnector) -> None:
        super().__init__(engine, connector)
        settings, public_url = connector.settings, load(_WebhookSettings).public_url
        self._authorization = f"Bearer {settings.required('api_key')}"
        self._source_account = settings.required("source_account_number_id")
        self._webhook_url = public_url and f"{public_url.rstrip('/')}/callbacks/{connector.callback_name}"
        # Increase signs with the secret's own bytes. Given text, the library would decode it as base64.
        secret = settings.webhook_secret
        self._signer = Webhook(secret.get_secret_value().encode()) if secret else None
        self._lines = self.history.first_lines[self.provider]

    @classmethod
    def connector_settings(cls, setup: Setup) -> dict[str, str]:
        return {
            "BASE_URL": setup.url,
            "API_KEY": "sandbox_key_" + setup.derive("api key", 40),
            "SOURCE_ACCOUNT_NUMBER_ID": "account_number_" + setup.derive("account number", 20),
            "WEBHOOK_SECRET": "shared_" + setup.derive("webhook secret", 48),
        }

    @classmethod
    def forcing_account(cls, number: int) -> str:
        """It serves as an account number or as a saved payee's id."""
        return f"99990000{number:02}"

    def routes(self) -> list[web.RouteDef]:
        return [web.post(PATH, self._post), web.get(PATH, self._list), web.get(PATH + "/{id}", self._get)]

    def plant(self, planting: Planting, original: Operation | None) -> Operation:
        if original is None:
            stranger = planting.stranger("payout", "USD", "5550001234")
            request = {
                "source_account_number_id": self._source_account,
                "creditor_name": "A Stranger",
                "unstructured_remittance_information": "Sent from the dashboard",
            }
            key = stranger.payment_id and f"payonce-{stranger.payment_id}"
            original = stranger.model_copy(update={"key": key, "request": request})
        # It is created now, whatever its `at` is, because the list of transfers must stay in time order.
        return planting.change(original).model_copy(
            update={"id": wording.new_transfer_id(), "created_at": utc_now()}
        )

    def error_reply(self, name: str, call: Call) -> Reply:
        return wording.error(500, "internal_server_error", "Something went wrong on our side.")

    def callback(self, operation: Operation, effects: Effects) -> Callback | None:
        signer = self._signer
        if not (self._webhook_url and signer):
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
                "webhook-signature": signer.sign(event_id, now, body.decode()),
            }

        return Callback(operation.payment_id, self._webhook_url, body, retries=7, headers=headers)

    async def _answer(
        self, request: web.Request, call: Call, act: Callable[[Effects], Reply]
    ) -> web.Response:
        given = request.headers.get("Authorization")
        denial = (
            None
            if given == self._authorization
            else wording.bad_key("no_credential" if given else "no_header")
        )
        return await self.engine.answer(
            request, call, denial, lambda effects: wording.REFUSALS.get(effects.instead or "") or act(effects)
        )

    async def _post(self, request: web.Request) -> web.Response:
        body = await read_object(request)
        key = request.headers.get("Idempotency-Key")
        account = str(body.get("external_account_id") or body.get("account_number")) if body else None
        call = self.call("submit", TRANSFER, payment_id_in(key), account)
        return await self._answer(request, call, lambda effects: self._create(body, key, call, effects))

    def _create(self, body: dict[str, Any] | None, key: str | None, call: Call, effects: Effects) -> Reply:
        if body is None:
            return wording.error(400, "malformed_request_error", "The body is not a JSON object.")
        if key is not None and not (0 < len(key) <= 200 and key.isascii()):
            return wording.invalid(("Idempotency-Key", "Use 1 to 200 characters."))
        if earlier := self.find(key, "payout"):
            return self._replay(earlier, body)
        try:
            wanted = _NewTransfer.model_validate(body)
        except ValidationError as error:
            return wording.validation_error(error)
        if wanted.source_account_number_id != self._source_account:
            return wording.invalid(("source_account_number_id", "No such Account Number."))
        hold = "pending_approval" if wanted.require_approval else effects.hold
        code = effects.code
        later = hold or effects.settle_after is not None or effects.callback_early
        now = utc_now()
        transfer = Operation(
            id=wording.new_transfer_id(),
            provider=self.provider,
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
        reply = json_reply(200, wording.transfer_object(transfer))
        if later:
            reply.wait_for = self.engine.accept(transfer, effects)
        else:
            self.history.operations.append(transfer)
        return reply

    def _replay(self, earlier: Operation, body: dict[str, Any]) -> Reply:
        if earlier.request != body:
            title = "The idempotency key was used with other arguments."
            return wording.error(409, "idempotency_key_already_used_error", title, resource_id=earlier.id)
        if self.switches.replay_shows_first_status:
            earlier = self.history.operations.find(earlier.id)[0]
        return json_reply(200, wording.transfer_object(earlier), {"Idempotent-Replayed": "true"})

    async def _get(self, request: web.Request) -> web.Response:
        id = request.match_info["id"]

        def act(effects: Effects) -> Reply:
            transfer = self.find(id, "payout")
            if transfer is None or transfer.id != id or effects.instead == "query_not_found":
                return wording.NOT_FOUND
            return json_reply(200, wording.query_answer(transfer, effects))

        known = self.find(id, "payout")
        call = self.call(
            "query", TRANSFER, known.payment_id if known else None, known.account if known else None
        )
        return await self._answer(request, call, act)

    async def _list(self, request: web.Request) -> web.Response:
        key = request.query.get("idempotency_key")
        known = self.find(key, "payout")
        call = self.call("query", TRANSFER, payment_id_in(key), known.account if known else None)
        return await self._answer(request, call, lambda effects: self._page(dict(request.query), effects))

    def _page(self, query: dict[str, str], effects: Effects) -> Reply:
        try:
            listing = _ListQuery.model_validate(query)
        except ValidationError as error:
            return wording.validation_error(error)
        if listing.idempotency_key is not None:
            found = self.find(listing.idempotency_key, "payout")
            shown = (
                [wording.query_answer(found, effects)]
                if found and effects.instead != "query_not_found"
                else []
            )
            return json_reply(200, {"data": list(filter(listing.matches, shown)), "next_cursor": None})
        first, end = self._span(listing)
        page: list[dict[str, Any]] = []
        while end > first and len(page) < listing.limit:  # newest first
            end -= 1
            transfer = self.history.operations[self._lines[end]]
            if transfer.state == "pending":
                transfer = self.find(transfer.id, "payout") or transfer
            if listing.matches(shown_transfer := wording.transfer_object(transfer)):
                page.append(shown_transfer)
        return json_reply(200, {"data": page, "next_cursor": str(end) if end > first else None})

    def _span(self, listing: _ListQuery) -> tuple[int, int]:
        """Returns the range of positions in the list that the cursor and the time filters allow."""
        lines = self._lines

        def position(search: Callable[..., int], time: datetime | None, otherwise: int) -> int:
            if time is None:
                return otherwise
            return search(lines, time, key=lambda line: self.history.operations[line].created_at)

        first = max(
            position(bisect.bisect_right, listing.after, 0),
            position(bisect.bisect_left, listing.on_or_after, 0),
        )
        end = min(
            position(bisect.bisect_left, listing.before, len(lines)),
            position(bisect.bisect_right, listing.on_or_before, len(lines)),
        )
        return first, end if listing.cursor is None else min(end, listing.cursor)
