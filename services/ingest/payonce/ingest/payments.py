"""/api/Payments"""

import contextlib
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Response

from payonce.ingest import reads
from payonce.ingest.intake import Intake
from payonce.ingest.request_bodies import PaymentOrder, RefundOrder, payment_request, refund_request
from payonce.ingest.routing import Routing
from payonce.ingest.waiting import LONGEST_WAIT_SECONDS, Waiters
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import api_router, reply
from payonce.runtime.http.idempotency import REPLAYED, MerchantWrite
from payonce.runtime.http.paging import Page, Paging
from payonce.runtime.http.problems import Problem
from payonce.schemas.ids import Uuid
from payonce.schemas.requests import Kind, PaymentCancelRequested, PaymentRequested
from payonce.schemas.views import PaymentAccepted, PaymentCancelAsked, PaymentDetail, PaymentView

PaymentId = Annotated[Uuid, Path(alias="paymentId")]
Wait = Annotated[
    float,
    Query(ge=0, le=LONGEST_WAIT_SECONDS, description="Seconds to wait for a final status or `escalated`"),
]


def router(database: Database, intake: Intake, routing: Routing, waiters: Waiters) -> APIRouter:
    routes = api_router("Payments", "/api/Payments")

    async def with_outcome(accepted: Response, merchant_id: str, payment_id: str, wait: float) -> Response:
        if wait and accepted.status_code == 202:
            # Kafka has the request, so a payment that cannot be shown yet is still a 202.
            with contextlib.suppress(Problem, Outage):
                payment = await waiters.payment(merchant_id, payment_id, wait)
                return reply(payment, 202, {REPLAYED: "true"} if REPLAYED in accepted.headers else None)
        return accepted

    @routes.post("", status_code=202, response_model=PaymentAccepted | PaymentDetail)
    async def send_payment(order: PaymentOrder, write: MerchantWrite, wait: Wait = 0) -> Response:
        """One collection or payout. Its PaymentId derives from the Idempotency-Key."""
        build = partial(payment_request, order, write.new_id("payment"), write.caller)
        request = await routing.checked(write.caller, order.wallet_id, build)

        async def send() -> PaymentAccepted:
            await _guard_reference(database, request)
            await intake.request([request])
            return PaymentAccepted(payment_id=request.payment_id)

        return await with_outcome(await write.once(send, 202), write.caller, request.payment_id, wait)

    @routes.get("", response_model=Page[PaymentView])
    async def list_payments(
        merchant: Merchant, filters: Annotated[reads.Filters, Depends()], paging: Paging
    ) -> Response:
        """Newest first."""
        return reply(await reads.list_payments(database, merchant, filters, paging))

    @routes.get("/{paymentId}", response_model=PaymentDetail)
    async def get_payment(payment_id: PaymentId, merchant: Merchant, wait: Wait = 0) -> Response:
        """A payment with its history. `wait` waits through an early 404 too."""
        return reply(await waiters.payment(merchant, payment_id, wait))

    @routes.post("/{paymentId}/cancel", status_code=202, response_model=PaymentCancelAsked)
    async def cancel_payment(payment_id: PaymentId, write: MerchantWrite) -> Response:
        """Stops the payment if it is unsent, or has yet to arrive. Its status says whether it did."""

        async def ask() -> PaymentCancelAsked:
            await intake.request([PaymentCancelRequested(merchant_id=write.caller, payment_id=payment_id)])
            return PaymentCancelAsked(payment_id=payment_id)

        return await write.once(ask, 202)

    @routes.post("/{paymentId}/refund", status_code=202, response_model=PaymentAccepted | PaymentDetail)
    async def refund_payment(
        payment_id: PaymentId, write: MerchantWrite, order: RefundOrder | None = None, wait: Wait = 0
    ) -> Response:
        """Returns the whole of a succeeded collection. The refund is a payment with an id of its own."""
        refund_id = write.new_id("payment")

        async def send() -> PaymentAccepted:
            original, holder = await reads.read_original(database, write.caller, payment_id, refund_id)
            if holder is None:
                build = partial(refund_request, order or RefundOrder(), refund_id, original)
                await intake.request([await routing.checked(write.caller, original.wallet_id, build)])
            elif holder != refund_id:
                detail = f"Refund {holder} of this collection is under way or has succeeded."
                raise Problem(409, "already_refunded", detail, paymentId=holder)
            return PaymentAccepted(payment_id=refund_id)

        return await with_outcome(await write.once(send, 202), write.caller, refund_id, wait)

    return routes


async def _guard_reference(database: Database, request: PaymentRequested) -> None:
    """Gives an early answer. We skip it in an outage, because the processor applies the same rule."""
    if request.kind is not Kind.COLLECTION or request.reference is None:
        return
    with contextlib.suppress(Outage):
        holder = await reads.reference_holder(
            database, request.merchant_id, request.reference, request.payment_id
        )
        if holder not in (None, request.payment_id):
            detail = f"Collection {holder} has this reference, and is unresolved or paid."
            raise Problem(409, "duplicate_reference", detail, field="reference", paymentId=holder)
