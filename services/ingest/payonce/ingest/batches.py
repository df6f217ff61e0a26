"""/api/PaymentBatches"""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Response

from payonce.ingest.intake import Intake
from payonce.ingest.reads import Statuses, read_batch
from payonce.ingest.request_bodies import BatchOrder, batch_requests
from payonce.ingest.routing import Routing
from payonce.runtime.database import Database
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import api_router, reply
from payonce.runtime.http.idempotency import MerchantWrite
from payonce.runtime.http.paging import Paging
from payonce.schemas.ids import Uuid
from payonce.schemas.requests import BatchCancelRequested
from payonce.schemas.views import BatchAccepted, BatchCancelAsked, BatchView

BatchId = Annotated[Uuid, Path(alias="batchId")]


def router(database: Database, intake: Intake, routing: Routing) -> APIRouter:
    routes = api_router("Batches", "/api/PaymentBatches")

    @routes.post("", status_code=202, response_model=BatchAccepted)
    async def send_batch(order: BatchOrder, merchant: Merchant) -> Response:
        """Takes 1 to 100 payouts, all or none. After a timeout or a 5xx, send the same ids again."""
        requests = await routing.checked(
            merchant, order.treasury_account_id, partial(batch_requests, order, merchant)
        )
        await intake.request(requests)
        return reply(BatchAccepted(batch_id=order.batch_id, accepted=len(requests)), 202)

    @routes.get("/{batchId}", response_model=BatchView)
    async def get_batch(
        batch_id: BatchId, merchant: Merchant, paging: Paging, statuses: Statuses = None
    ) -> Response:
        """A batch's progress and a page of its payments. `status` narrows only the payments."""
        return reply(await read_batch(database, merchant, batch_id, statuses, paging))

    @routes.post("/{batchId}/cancel", status_code=202, response_model=BatchCancelAsked)
    async def cancel_batch(batch_id: BatchId, write: MerchantWrite) -> Response:
        """Stops the batch's unsent payments, and any that arrive for it later."""

        async def ask() -> BatchCancelAsked:
            await intake.request([BatchCancelRequested(merchant_id=write.caller, batch_id=batch_id)])
            return BatchCancelAsked(batch_id=batch_id)

        return await write.once(ask, 202)

    return routes
