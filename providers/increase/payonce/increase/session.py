"""Asks Increase about one transfer, or lists them all."""

import asyncio
import re
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Self, TypeVar
from urllib.parse import quote, urlencode

from pydantic import BaseModel, ValidationError

from payonce.increase.replies import (
    CURRENCY,
    KEY_PREFIX,
    TRANSFERS,
    Page,
    Transfer,
    read_error,
    read_transfer,
)
from payonce.increase.settings import IncreaseSettings
from payonce.providers.findings import Reason, found, unanswered
from payonce.providers.interface import Connector, RecordedPayment, Session, WaitTurn
from payonce.providers.transport import Transport
from payonce.runtime.errors import Outage
from payonce.runtime.settings import Settings
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.payments import Payment

_OUR_KEY = re.compile(KEY_PREFIX + r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_TRIES_PER_PAGE = 5

M = TypeVar("M", bound=BaseModel)


class IncreaseSession(Session):
    def __init__(self, connector: Connector[IncreaseSettings], settings: Settings) -> None:
        super().__init__(connector)
        self.transport = Transport(
            connector.settings.required("base_url"),
            settings.provider_timeout_seconds,
            {"Authorization": "Bearer " + connector.settings.required("api_key")},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.close()

    async def query(self, payment: Payment) -> Finding:
        transfer = await self._find(payment)
        if isinstance(transfer, Finding):
            return transfer
        if payment.counterparty.account not in (transfer.account_number, transfer.external_account_id):
            detail = f"The transfer under this payment's key, {transfer.id}, pays another account."
            return found(Outcome.UNKNOWN, Reason.IDEMPOTENCY_CONFLICT, detail=detail)
        return read_transfer(transfer)

    async def _find(self, payment: Payment) -> Transfer | Finding:
        if payment.provider_reference:
            return await self._get(f"{TRANSFERS}/{quote(payment.provider_reference, safe='')}", Transfer)
        key = KEY_PREFIX + payment.payment_id
        page = await self._get(f"{TRANSFERS}?idempotency_key={key}", Page)
        if isinstance(page, Finding):
            return page
        # An empty list is not final, because our request may still be on its way to Increase.
        ours = (transfer for transfer in page.data if transfer.idempotency_key == key)
        return next(ours, None) or found(Outcome.UNKNOWN, Reason.NOT_FOUND)

    async def _get(self, path: str, model: type[M]) -> M | Finding:
        reply = await self.transport.send("GET", path)
        if isinstance(reply, Finding):
            return unanswered(reply)
        if reply.status == 200:
            try:
                return model.model_validate_json(reply.body)
            except ValidationError:
                return found(Outcome.UNKNOWN, Reason.UNREADABLE)
        error = read_error(reply)
        if error.outcome is Outcome.FAILED:  # the query was wrong, which says nothing about the payment
            return found(Outcome.UNKNOWN, Reason.NOT_FOUND, code=error.provider_code, detail=error.detail)
        return unanswered(error)

    async def recorded_payments(
        self, since: datetime, until: datetime, wait_turn: WaitTurn | None = None
    ) -> AsyncIterator[RecordedPayment]:
        filters = {"created_at.on_or_after": since.isoformat(), "created_at.before": until.isoformat()}
        while True:
            page = await self._page(filters, wait_turn)
            for transfer in page.data:
                ours = _OUR_KEY.fullmatch(transfer.idempotency_key or "")
                yield RecordedPayment(
                    ours[1] if ours else None, transfer.created_at, CURRENCY, read_transfer(transfer)
                )
            if not page.data or not page.next_cursor:
                return
            filters["cursor"] = page.next_cursor

    async def _page(self, filters: dict[str, str], wait_turn: WaitTurn | None) -> Page:
        for _ in range(_TRIES_PER_PAGE):
            if wait_turn:
                await wait_turn()
            page = await self._get(f"{TRANSFERS}?{urlencode(filters)}", Page)
            if isinstance(page, Page):
                return page
            reason = page.reason
            if reason != Reason.THROTTLED:
                break
            await asyncio.sleep(page.pause_seconds or 0)
        raise Outage(f"Increase did not list its transfers: {reason}")
