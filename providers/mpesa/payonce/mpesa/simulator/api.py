"""Simulates Daraja's APIs: tokens, STK push and query, B2C v3, Transaction Status and Reversal."""

import base64
import secrets
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from aiohttp import web

from payonce.mpesa.simulator import requests, wording
from payonce.mpesa.simulator.app import DarajaApp, made_up_settings
from payonce.mpesa.simulator.behaviours import (
    B2C,
    OWN_BEHAVIOURS,
    OWN_FORCING_ACCOUNTS,
    PUSH,
    RAILS,
    REVERSAL,
    DarajaSwitches,
)
from payonce.mpesa.simulator.planting import planted_movement
from payonce.mpesa.simulator.requests import Body, text
from payonce.mpesa.simulator.statement import LAYOUTS, write_statement
from payonce.providers.interface import AnyConnector
from payonce.schemas.base import utc_now
from payonce.simulation.behaviours import COMMON_BEHAVIOURS, COMMON_FORCING_ACCOUNTS, Effects
from payonce.simulation.callbacks import Callback
from payonce.simulation.calls import Call, Reply, json_reply, payment_id_in, read_object
from payonce.simulation.engine import Engine
from payonce.simulation.history import Operation, OperationKind
from payonce.simulation.interface import ProviderSimulator, Settlement, Setup, StatementRequest
from payonce.simulation.planting import Planting

_MOST_MINOR = 250_000_00
_LEAST_PAYOUT_MINOR = 10_00
_PAYOUT_FEES_MINOR = ((100_00, 0), (1_500_00, 5_00), (5_000_00, 9_00), (20_000_00, 11_00))

_BAD_PUSH_TOKEN = wording.error(404, "404.001.03", "Invalid Access Token")
_BAD_PAYOUT_TOKEN = wording.error(401, "401.002.01", "Error Occurred - Invalid Access Token")
_BAD_STATUS_TOKEN = wording.error(400, "400.003.01", "Invalid Access Token")
_DUPLICATE = wording.error(500, "500.002.1001", "Duplicate OriginatorConversationID.")
_NO_SUCH_PUSH = wording.push_error("The transaction does not Exist")
_PUSH_REFUSALS = {
    "refuse": wording.invalid("PhoneNumber"),
    "bad_credentials": wording.push_error("Wrong credentials"),
    "subscriber_busy": wording.push_error(
        "Unable to lock subscriber, a transaction is already in process for the current subscriber"
    ),
    "query_processing_error": wording.push_error("The transaction is being processed"),
    "query_empty_error": wording.push_error(""),
    "query_invalid_id": wording.invalid("CheckoutRequestID"),
    "query_not_found": _NO_SUCH_PUSH,
}
# B2C, Reversal and Transaction Status acknowledge these requests, and then send this result code.
_RESULT_REFUSALS = {"bad_credentials": "2001", "initiator_locked": "8006", "empty_float": "1"}


def fee_minor(kind: OperationKind, amount_minor: int) -> int:
    """The tariff is made up, but it has bands like the real one."""
    if kind == "payout":
        return next((fee for most, fee in _PAYOUT_FEES_MINOR if amount_minor <= most), 13_00)
    return min(amount_minor // 200, 200_00) if kind == "collection" and amount_minor > 200_00 else 0


class DarajaSimulator(ProviderSimulator[DarajaSwitches]):
    rails = tuple(RAILS.values())
    behaviours = COMMON_BEHAVIOURS + OWN_BEHAVIOURS
    forcing_accounts = COMMON_FORCING_ACCOUNTS + OWN_FORCING_ACCOUNTS
    switches_class = DarajaSwitches
    statement_layouts = LAYOUTS

    def __init__(self, engine: Engine, connector: AnyConnector) -> None:
        super().__init__(engine, connector)
        self._app = DarajaApp.of(connector)
        self._token = ""
        self._token_ends = 0.0

    @classmethod
    def connector_settings(cls, setup: Setup) -> dict[str, str]:
        return made_up_settings(setup)

    @classmethod
    def forcing_account(cls, number: int) -> str:
        return f"2547999900{number:02}"

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/oauth/v1/generate", self._new_token),
            web.post("/mpesa/stkpush/v1/processrequest", self._push),
            web.post("/mpesa/stkpushquery/v1/query", self._push_query),
            web.post("/mpesa/b2c/v3/paymentrequest", self._payout),
            web.post("/mpesa/transactionstatus/v1/query", self._status),
            web.post("/mpesa/reversal/v1/request", self._reversal),
        ]

    def plant(self, planting: Planting, original: Operation | None) -> Operation:
        return planted_movement(planting, original)

    def statement(self, request: StatementRequest) -> Iterator[bytes]:
        return write_statement(request, self._app)

    def settle(self, operation: Operation) -> Settlement:
        while self.find(receipt := wording.new_receipt(utc_now(), first_app=self._app.is_first), *RAILS):
            pass
        return Settlement(receipt, fee_minor(operation.kind, operation.amount_minor))

    def error_reply(self, name: str, call: Call) -> Reply:
        if name == "duplicate_id":
            return _DUPLICATE
        if call.rail is B2C:
            return wording.error(500, "500.002.1001", "System internal error.")
        return wording.error(500, "500.003.1001", "Internal Server Error")

    def callback(self, operation: Operation, effects: Effects) -> Callback:
        reported = operation
        if effects.callback_wrong == "amount":
            reported = operation.model_copy(update={"amount_minor": operation.amount_minor + 100})
        elif effects.callback_wrong == "reference":
            reported = operation.model_copy(
                update={"id": operation.id[:-4] + "XXXX", "key": wording.new_request_id()}
            )
        is_push = reported.kind == "collection"
        body = wording.encode(
            wording.push_callback(reported)
            if is_push
            else wording.queued_result(reported, self._app.shortcode)
        )
        if effects.callback_wrong == "body":
            body = body[: len(body) // 2]
        return self._callback_to(operation.callback_url or "", body)

    def _callback_to(self, url: str, body: bytes) -> Callback:
        return Callback(payment_id_in(url), url, body, retries=self.switches.callback_retries)

    async def _new_token(self, request: web.Request) -> web.Response:
        def act(effects: Effects) -> Reply:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            wanted = base64.b64encode(
                f"{self._app.consumer_key}:{self._app.consumer_secret}".encode()
            ).decode()
            if refusal := wording.GATEWAY_REFUSALS.get(effects.instead or ""):
                return refusal
            if scheme != "Basic":
                return wording.error(400, "400.008.01", "Invalid Authentication passed")
            if request.query.get("grant_type") != "client_credentials":
                return wording.error(400, "400.008.02", "Invalid grant type passed")
            if given != wanted or effects.instead == "bad_credentials":
                return Reply(400, b"")
            lifetime = self.switches.token_seconds
            self._token, self._token_ends = secrets.token_hex(14), time.monotonic() + lifetime
            return json_reply(200, {"access_token": self._token, "expires_in": str(lifetime)})

        return await self.engine.answer(request, self.call("token", PUSH), None, act)

    async def _answer(
        self,
        request: web.Request,
        call: Call,
        body: Body,
        rules: dict[str, str],
        bad_token: Reply,
        act: Callable[[Effects], Reply],
    ) -> web.Response:
        """Makes the checks of Daraja's gateway, and calls `act` only if the request passes them."""

        def through_gateway(effects: Effects) -> Reply:
            if effects.instead == "token_revoked":
                self._token_ends = 0
            if effects.instead in ("token_revoked", "token_refused"):
                return bad_token
            if refusal := wording.GATEWAY_REFUSALS.get(effects.instead or ""):
                return refusal
            if not body:
                return wording.error(400, "400.002.05", "Invalid Request Payload")
            field = requests.invalid_field(body, rules)
            return wording.invalid(field) if field else act(effects)

        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        denial = None
        if scheme != "Bearer":
            denial = wording.error(404, "404.001.04", "Invalid Authentication Header")
        elif token != self._token or time.monotonic() >= self._token_ends:
            denial = bad_token
        return await self.engine.answer(request, call, denial, through_gateway)

    def _push_refusal(self, body: Body, effects: Effects) -> Reply | None:
        if not requests.is_timely(body, self.switches.clock_skew_seconds):
            return wording.invalid("Timestamp")
        if text(body, "BusinessShortCode") != self._app.shortcode:
            return wording.push_error("Merchant does not exist")
        if not requests.has_password(body, self._app):
            return _PUSH_REFUSALS["bad_credentials"]
        return _PUSH_REFUSALS.get(effects.instead or "")

    def _pending(
        self, call: Call, effects: Effects, now: datetime, code: str | None, **fields: Any
    ) -> Operation:
        return Operation(
            provider=self.provider,
            state="pending",
            currency="KES",
            account=call.account or "",
            created_at=now,
            at=now,
            payment_id=call.payment_id,
            code=code or _RESULT_REFUSALS.get(effects.instead or "") or effects.code,
            hold=effects.hold,
            **fields,
        )

    async def _push(self, request: web.Request) -> web.Response:
        body = await read_object(request) or {}
        call = self.call("submit", PUSH, payment_id_in(body.get("CallBackURL")), text(body, "PhoneNumber"))

        def act(effects: Effects) -> Reply:
            amount = requests.amount_minor(body, self.switches.decimal_amounts)
            if amount is None or amount > _MOST_MINOR:
                return wording.invalid("Amount")
            if refusal := self._push_refusal(body, effects):
                return refusal
            now = utc_now()
            while self.find(id := wording.new_checkout_id(now, text(body, "PhoneNumber")), "collection"):
                pass
            push = self._pending(
                call,
                effects,
                now,
                requests.push_setup_failure(body, self._app),
                id=id,
                key=wording.new_request_id(),
                kind="collection",
                amount_minor=amount,
                reference=text(body, "AccountReference"),
                callback_url=body["CallBackURL"],
            )
            reply = wording.push_accepted(push)
            reply.wait_for = self.engine.accept(push, effects)
            return reply

        return await self._answer(request, call, body, requests.PUSH, _BAD_PUSH_TOKEN, act)

    async def _push_query(self, request: web.Request) -> web.Response:
        body = await read_object(request) or {}
        push = self.find(body.get("CheckoutRequestID"), "collection")
        call = self.call("query", PUSH, push.payment_id if push else None, push.account if push else None)

        def act(effects: Effects) -> Reply:
            if refusal := self._push_refusal(body, effects):
                return refusal
            if push is None or push.id != body["CheckoutRequestID"]:
                return _NO_SUCH_PUSH
            kept_for = self.switches.push_queryable_seconds
            if kept_for is not None and _age_seconds(push) >= kept_for:
                return _NO_SUCH_PUSH
            waiting = push.state == "pending" or effects.instead == "query_processing"
            return wording.push_answer(push, "4999" if waiting else push.code or "0")

        return await self._answer(request, call, body, requests.PUSH_QUERY, _BAD_PUSH_TOKEN, act)

    def _queue(self, call: Call, effects: Effects, body: Body, code: str | None, **fields: Any) -> Reply:
        now = utc_now()
        operation = self._pending(
            call,
            effects,
            now,
            code,
            id=wording.new_conversation_id(now),
            callback_url=body["ResultURL"],
            **fields,
        )
        timeouts = []
        if "queue_timeout" in effects.behaviours:
            # This callback's body is not documented. Some integrators report a copy of the request,
            # and others report a result, so we send each half of the time.
            envelope = wording.result(operation.id, operation.key, "100000000", now)
            timeout_body = body if int(operation.id[-1], 16) % 2 else envelope
            timeouts.append(self._callback_to(body["QueueTimeOutURL"], wording.encode(timeout_body)))
        reply = wording.queued(operation.id, operation.key)
        reply.wait_for = self.engine.accept(operation, effects, *timeouts)
        return reply

    async def _payout(self, request: web.Request) -> web.Response:
        body = await read_object(request) or {}
        call = self.call("submit", B2C, payment_id_in(body.get("ResultURL")), text(body, "PartyB"))

        def act(effects: Effects) -> Reply:
            amount = requests.amount_minor(body, self.switches.decimal_amounts)
            if amount is None or effects.instead == "refuse":
                return wording.invalid("PartyB" if amount else "Amount")
            key = text(body, "OriginatorConversationID")
            earlier = self.find(key, "payout")
            if earlier and _age_seconds(earlier) < self.switches.payout_id_seconds:
                return _DUPLICATE
            code = (
                requests.initiator_failure(body, "InitiatorName", self._app)
                or ("2028" if text(body, "PartyA") != self._app.payout_shortcode else None)
                or ("2" if amount < _LEAST_PAYOUT_MINOR else "3" if amount > _MOST_MINOR else None)
            )
            return self._queue(call, effects, body, code, key=key, kind="payout", amount_minor=amount)

        return await self._answer(request, call, body, requests.B2C, _BAD_PAYOUT_TOKEN, act)

    async def _reversal(self, request: web.Request) -> web.Response:
        body = await read_object(request) or {}
        receipt = text(body, "TransactionID")
        paid = self.find(receipt, "collection")
        call = self.call(
            "submit", REVERSAL, payment_id_in(body.get("ResultURL")), paid.account if paid else None
        )

        def act(effects: Effects) -> Reply:
            amount = requests.amount_minor(body, self.switches.decimal_amounts)
            if amount is None or effects.instead == "refuse":
                return wording.invalid("TransactionID" if amount else "Amount")
            code = requests.initiator_failure(body, "Initiator", self._app)
            ours = text(body, "ReceiverParty") in (self._app.shortcode, self._app.till_number)
            if paid is None or paid.receipt != receipt or not ours:
                code = code or "R000002"
            else:
                code = code or self._reversal_failure(paid, receipt, amount)
            key = wording.new_request_id()
            return self._queue(
                call, effects, body, code, key=key, kind="refund", amount_minor=amount, reference=receipt
            )

        return await self._answer(request, call, body, requests.REVERSAL, _BAD_PAYOUT_TOKEN, act)

    def _reversal_failure(self, paid: Operation, receipt: str, amount: int) -> str | None:
        left = paid.amount_minor - sum(each.amount_minor for each in self.history.refunds_of(receipt))
        if not left:
            return "R000001"
        return None if amount == left or (amount < left and self.switches.partial_reversals) else "25"

    async def _status(self, request: web.Request) -> web.Response:
        body = await read_object(request) or {}
        receipt, originator = text(body, "TransactionID"), text(body, "OriginalConversationID")
        finds_pushes = receipt or self.switches.status_finds_pushes
        kinds = [kind for kind in RAILS if finds_pushes or kind != "collection"]
        found = self.find(receipt or originator, *kinds)
        if found and (receipt or originator) != (found.receipt if receipt else found.key):
            found = None
        payment_id = payment_id_in(body.get("ResultURL")) or (found.payment_id if found else None)
        rail = RAILS[found.kind] if found else B2C
        call = self.call("query", rail, payment_id, found.account if found else None)

        def act(effects: Effects) -> Reply:
            now, key = utc_now(), wording.new_request_id()
            id = wording.new_conversation_id(now)
            code = requests.initiator_failure(body, "Initiator", self._app)
            code = (
                code
                or _RESULT_REFUSALS.get(effects.instead or "")
                or (None if receipt or originator else "25")
            )
            parameters = None
            if found and not code and effects.instead != "query_not_found":
                says_pending = effects.instead == "query_processing"
                shown = found.model_copy(update={"state": "pending"}) if says_pending else found
                parameters = wording.status_parameters(shown, text(body, "PartyA"))
            code = code or ("0" if parameters else "2032" if receipt else "2033")
            occasion = {"Occasion": text(body, "Occasion") or None}
            result = wording.result(id, key, code, now, parameters=parameters, reference=occasion)
            reply = wording.queued(id, key)
            callback = self._callback_to(body["ResultURL"], wording.encode(result))
            reply.wait_for = self.engine.answer_by_callback(callback, effects)
            return reply

        return await self._answer(request, call, body, requests.STATUS, _BAD_STATUS_TOKEN, act)


def _age_seconds(operation: Operation) -> float:
    return (utc_now() - operation.created_at).total_seconds()
