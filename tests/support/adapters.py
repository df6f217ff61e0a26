"""Payments as an adapter is handed them, and a server that does what a test tells it to."""

import asyncio
import json
import re
import uuid
from contextlib import asynccontextmanager, contextmanager

from payonce.providers.registry import all_connectors, installed_providers
from payonce.providers.routing import route
from payonce.runtime.migrations import migrate
from payonce.runtime.settings import Settings
from payonce.schemas.base import utc_now
from payonce.schemas.payments import Payment, Step
from payonce.schemas.requests import PaymentRequested

COUNTERPARTIES = {
    "USD": {"account": "987654321", "routing_number": "101050001", "name": "Acme Supplies"},
    "KES": {"account": "254700000123"},
}


def connector(provider, name=None, **settings):
    """A connector with these settings, and the defaults for the rest."""
    kind = installed_providers()[provider]
    return kind(name or provider, kind.settings_class(provider=provider, **settings))


def checked(request):
    """The request as an entrance passes it on, under the environment's settings."""
    return route(request, all_connectors().values(), "main")[0]


def _terms(currency, kind, changes):
    return {
        "payment_id": str(uuid.uuid4()),
        "merchant_id": "demo",
        "wallet_id": "treasury-001",
        "kind": kind,
        "amount_minor": 45000,
        "currency": currency,
        "counterparty": COUNTERPARTIES.get(currency, COUNTERPARTIES["USD"]),
        "refund_of": str(uuid.uuid4()) if kind == "refund" else None,
    } | changes


def requested(currency="USD", kind="payout", **changes):
    return PaymentRequested(**_terms(currency, kind, changes))


def claimed(currency="USD", kind="payout", **changes):
    """A payment whose first attempt is about to be made."""
    return Payment(
        version=3,
        status="submitting",
        provider="increase" if currency == "USD" else "mpesa",
        created_at=utc_now(),
        step=Step(version=3, at=utc_now(), event="claimed", status="submitting"),
        **_terms(currency, kind, {"attempt": 1} | changes),
    )


def changed(payment, **changes):
    return payment.model_copy(update=changes)


@contextmanager
def provider_database(stores, **options):
    """Settings whose database has only the schemas that every service shares."""
    with stores.corner() as (url, prefix):
        kafka = {"bootstrap_servers": stores.kafka_bootstrap, "prefix": prefix, "partitions": 1}
        settings = Settings(database_url=url, kafka=kafka, **options)
        migrate(settings, ["directory"], passwords=stores.role_passwords)
        yield settings


def http_reply(body, status=200, headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


@asynccontextmanager
async def scripted_server(answer, ssl=None):
    """Yields its URL and the requests it has read. `await answer(request, writer)` follows each one."""
    requests, connections = [], {}

    async def serve(reader, writer):
        connections[asyncio.current_task()] = writer
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: (\d+)", head)
                request = head + await reader.readexactly(int(length[1]) if length else 0)
                requests.append(request)
                await answer(request, writer)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024, ssl=ssl)
    try:
        yield f"{'https' if ssl else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}", requests
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections)
