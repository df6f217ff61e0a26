"""/api/WebhookEndpoints, which the ingest process serves."""

import base64
import secrets
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import HttpUrl, UrlConstraints

from payonce.runtime.database import Connection, Database, execute, fetch_all, fetch_value
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import Body, api_router
from payonce.runtime.http.idempotency import MerchantWrite
from payonce.runtime.http.paging import BY_AGE, Page, Paging
from payonce.runtime.http.problems import Problem, invalid
from payonce.schemas.base import Model
from payonce.schemas.ids import Uuid
from payonce.webhooks.addresses import url_fault
from payonce.webhooks.courier import Attempt
from payonce.webhooks.outcomes import SQL
from payonce.webhooks.sender import DeliveryStatus
from payonce.webhooks.settings import WebhookSettings

MOST_ENDPOINTS = 5

EndpointId = Annotated[Uuid, Path(alias="endpointId")]


class EndpointOrder(Body):
    url: Annotated[HttpUrl, UrlConstraints(max_length=1000)]


class RedeliveryOrder(Body):
    delivery_id: Uuid | None = None


class Endpoint(Model):
    endpoint_id: str
    url: str
    created_at: datetime


class NewEndpoint(Endpoint):
    secret: str


class EndpointRemoved(Model):
    endpoint_id: str


class Delivery(Model):
    delivery_id: str
    payment_id: str
    type: str
    status: DeliveryStatus
    created_at: datetime
    next_attempt_at: datetime | None
    attempts: list[Attempt]


class Redelivery(Model):
    queued: int


def router(database: Database, settings: WebhookSettings) -> APIRouter:
    routes = api_router("Webhooks", "/api/WebhookEndpoints")

    @routes.post("", status_code=201, response_model=NewEndpoint)
    async def add_endpoint(order: EndpointOrder, write: MerchantWrite) -> Response:
        """The endpoint gets every outcome from now on. Only this reply shows its signing secret."""
        if fault := url_fault(order.url, allow_loopback=settings.allow_loopback):
            raise invalid([{"code": "url_not_allowed", "field": "url", "detail": fault}])
        return await write.once(
            lambda: _add(database, write.caller, write.new_id("webhook endpoint"), str(order.url)), 201
        )

    @routes.get("")
    async def list_endpoints(merchant: Merchant) -> Page[Endpoint]:
        async with database.connection() as connection:
            rows = await fetch_all(connection, SQL["endpoints"], merchant_id=merchant)
        return Page(items=[Endpoint(**row) for row in rows], next_cursor=None)

    @routes.delete("/{endpointId}", response_model=EndpointRemoved)
    async def remove_endpoint(endpoint_id: EndpointId, write: MerchantWrite) -> Response:
        """Its pending deliveries and its log go with it."""

        async def remove() -> EndpointRemoved:
            async with database.connection() as connection:
                await _require_own(connection, write.caller, endpoint_id)
                await execute(
                    connection, SQL["remove_endpoint"], merchant_id=write.caller, endpoint_id=endpoint_id
                )
            return EndpointRemoved(endpoint_id=endpoint_id)

        return await write.once(remove)

    @routes.get("/{endpointId}/deliveries")
    async def list_deliveries(
        endpoint_id: EndpointId,
        merchant: Merchant,
        paging: Paging,
        status: DeliveryStatus | None = None,
        payment_id: Annotated[Uuid | None, Query(alias="paymentId")] = None,
    ) -> Page[Delivery]:
        """Newest first."""
        after_time, after_id = paging.after(BY_AGE) or (None, None)
        async with database.connection() as connection:
            await _require_own(connection, merchant, endpoint_id)
            rows = await fetch_all(
                connection,
                SQL["deliveries"],
                endpoint_id=endpoint_id,
                status=status,
                payment_id=payment_id,
                after_time=after_time,
                after_id=after_id,
                limit=paging.limit + 1,
            )
        return paging.page([Delivery(**row) for row in rows], lambda one: (one.created_at, one.delivery_id))

    @routes.post("/{endpointId}/redeliver", status_code=202, response_model=Redelivery)
    async def redeliver(
        endpoint_id: EndpointId, write: MerchantWrite, order: RedeliveryOrder | None = None
    ) -> Response:
        """Sends one delivery again, or with no `deliveryId` every abandoned one."""
        delivery_id = order.delivery_id if order else None

        async def queue() -> Redelivery:
            async with database.connection() as connection:
                await _require_own(connection, write.caller, endpoint_id)
                queued = await execute(
                    connection, SQL["redeliver"], endpoint_id=endpoint_id, delivery_id=delivery_id
                )
            if delivery_id and not queued:
                raise Problem(
                    404, "delivery_not_found", "This endpoint has no such delivery.", field="deliveryId"
                )
            return Redelivery(queued=queued)

        return await write.once(queue, 202)

    return routes


async def _add(database: Database, merchant_id: str, endpoint_id: str, url: str) -> NewEndpoint:
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    async with database.transaction() as connection:
        await execute(connection, SQL["lock_merchant"], merchant_id=merchant_id)
        await execute(
            connection,
            SQL["add_endpoint"],
            endpoint_id=endpoint_id,
            merchant_id=merchant_id,
            url=url,
            secret=secret,
        )
        rows = await fetch_all(connection, SQL["endpoints"], merchant_id=merchant_id)
        if len(rows) > MOST_ENDPOINTS:
            detail = f"A merchant may have {MOST_ENDPOINTS} endpoints. Remove one first."
            raise Problem(409, "too_many_endpoints", detail)
    return next(NewEndpoint(**row) for row in rows if row["endpoint_id"] == endpoint_id)


async def _require_own(connection: Connection, merchant_id: str, endpoint_id: str) -> None:
    if not await fetch_value(
        connection, SQL["owns_endpoint"], merchant_id=merchant_id, endpoint_id=endpoint_id
    ):
        raise Problem(404, "endpoint_not_found", "You have no webhook endpoint with this id.")
