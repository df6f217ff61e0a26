"""A processor inside the test's own event loop, where a test can stop it between any two lines."""

import asyncio
from contextlib import asynccontextmanager

import psycopg

from payonce.local.simulators import provider_environment
from payonce.processor.service import serve
from payonce.runtime.database import to_json
from payonce.runtime.process import Process
from payonce.runtime.publisher import Publisher
from payonce.schemas.base import utc_now
from payonce.schemas.directory import MerchantStatusSet
from tests.support.adapters import requested
from tests.support.topics import produce
from tests.support.waiting import eventually_async


def pointed_at(simulator, settings, monkeypatch, **changes):
    """Settings whose providers are the simulator, and whose callbacks reach its receiver."""
    for name, value in provider_environment(simulator.url, "test").items():
        monkeypatch.setenv(name, value)
    return settings.model_copy(update=changes | {"public_url": simulator.public_url})


def query(settings, statement, *parameters):
    """As the owner, who is not held back while a service catches up."""
    with psycopg.connect(settings.database_url.get_secret_value(), autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description is not None else None


def statuses(settings):
    return dict(query(settings, "select payment_id::text, status from processor.payments"))


def open_wallet(settings):
    """No ledger runs here, so nothing else opens the wallet, or brings it back after a restore."""
    query(
        settings,
        "insert into ledger.wallets (merchant_id, wallet_id, currency, opened_at)"
        " values ('demo', 'treasury-001', 'KES', now()) on conflict do nothing",
    )


def request_collection(settings, **changes):
    """All go to one partition."""
    open_wallet(settings)
    request = requested("KES", "collection", **changes)
    produce(settings, "payment-requested", to_json(request).encode(), key="one partition")
    return request.payment_id


def store(settings, *payments):
    """A processor finds them in its catch-up, so it has them all before it claims the first."""
    produce(settings, "payment-status", *(to_json(one).encode() for one in payments), key="one partition")
    return [one.payment_id for one in payments]


def suspend(settings, merchant_id="demo"):
    """As after a restore: only the topic has the suspension, and the directory has not caught up."""
    query(settings, "update directory.caught_up set database_start = ''")
    record = MerchantStatusSet(id=merchant_id, at=utc_now(), status="suspended")
    produce(settings, "directory", to_json(record).encode(), key=record.key)


@asynccontextmanager
async def processor(settings):
    open_wallet(settings)
    async with Process("processor", settings) as process:
        await serve(process)
        yield process


async def published(settings, service="processor"):
    await eventually_async(lambda: query(settings, f"select id from {service}.outbox"), equals=[])


def is_of_the_directory(instance):
    """A processor runs the directory's publisher beside its own, and tests stop only its own."""
    return isinstance(instance, Publisher) and instance._database.service == "directory"


class Stop:
    """Makes calls of an async method wait, before it runs, from `close` until `open`."""

    def __init__(self, monkeypatch, owner, name):
        self.reached, self._open = asyncio.Event(), asyncio.Event()
        self.open()
        method = getattr(owner, name)

        async def waiting(*arguments, **named):
            if not self._open.is_set() and not is_of_the_directory(arguments[0]):
                self.reached.set()
                await self._open.wait()
            return await method(*arguments, **named)

        monkeypatch.setattr(owner, name, waiting)

    def close(self):
        self.reached.clear()
        self._open.clear()

    def open(self):
        self._open.set()
