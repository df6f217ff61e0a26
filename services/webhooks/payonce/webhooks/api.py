"""/api/WebhookEndpoints, which the ingest process serves."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import HttpUrl, UrlConstraints

from payonce.runtime.database import Database, execute, fetch_all
from payonce.runtime.directory_store import wait_for_kafka
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import Body, api_router
from payonce.runtime.http.idempotency import MerchantWrite
from payonce.runtime.http.paging import BY_AGE, Page, Paging
from payonce.runtime.http.problems import Problem, invalid
from payonce.schemas.base import Model
from payonce.schemas.ids import Uuid
from payonce.webhooks import endpoints
from payonce.webhooks.addresses import url_problem
from payonce.webhooks.endpoints import ListedEndpoint, NewEndpoint, current_endpoints, require_own
from payonce.webhooks.outcomes import SQL
from payonce.webhooks.poster import DeliveryAttempt
from payonce.webhooks.sender import DeliveryStatus
from payonce.webhooks.settings import WebhookSettings

EndpointId = Annotated[Uuid, Path(alias="endpointId")]


class EndpointBody(Body):
    url: Annotated[HttpUrl, UrlConstraints(max_length=1000)]


class RedeliveryBody(Body):
    delivery_id: Uuid | None = None


class EndpointRemoved(Model):
    endpoint_id: str


class Delivery(Model):
    delivery_id: str
    payment_id: str
    type: str
    status: DeliveryStatus
    created_at: datetime
    next_attempt_at: datetime | None
    attempts: list[DeliveryAttempt]


class Redelivery(Model):
    queued: int


def router(database: Database, settings: WebhookSettings) -> APIRouter:
    routes = api_router("Webhooks", "/api/WebhookEndpoints")

    @routes.post("", status_code=201, response_model=NewEndpoint)
    async def add_endpoint(body: EndpointBody, write: MerchantWrite) -> Response:
        """The endpoint gets every outcome from now on. Only this reply shows its signing secret."""
        if problem := url_problem(body.url, allow_loopback=settings.allow_loopback):
            raise invalid([{"code": "url_not_allowed", "field": "url", "detail": problem}])

        async def add() -> NewEndpoint:
            endpoint_id = write.new_id("webhook endpoint")
            async with current_endpoints(database) as connection:
                new = await endpoints.add_endpoint(
                    connection, settings, write.caller, endpoint_id, str(body.url)
                )
                await wait_for_kafka(connection)
            return new

        return await write.once(add, 201)

    @routes.get("")
    async def list_endpoints(merchant: Merchant) -> Page[ListedEndpoint]:
        async with current_endpoints(database) as connection:
            return Page(
                items=await endpoints.list_endpoints(connection, settings, merchant), next_cursor=None
            )

    @routes.delete("/{endpointId}", response_model=EndpointRemoved)
    async def remove_endpoint(endpoint_id: EndpointId, write: MerchantWrite) -> Response:
        """This also deletes the endpoint's pending deliveries and its log."""

        async def remove() -> EndpointRemoved:
            async with current_endpoints(database) as connection:
                await endpoints.remove_endpoint(connection, write.caller, endpoint_id)
                await wait_for_kafka(connection)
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
        async with current_endpoints(database) as connection:
            await require_own(connection, merchant, endpoint_id)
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
        endpoint_id: EndpointId, write: MerchantWrite, body: RedeliveryBody | None = None
    ) -> Response:
        """Sends one delivery again. Without `deliveryId`, it sends every abandoned delivery again."""
        delivery_id = body.delivery_id if body else None

        async def queue() -> Redelivery:
            async with current_endpoints(database) as connection:
                await require_own(connection, write.caller, endpoint_id)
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
