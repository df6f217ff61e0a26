"""Calls a plug-in in the way that the processor, recovery and ingest do."""

import asyncio
import os
import uuid
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import pytest
from pydantic import SecretStr

from payonce.providers.conformance.servers import (
    HOST,
    PATIENCE_SECONDS,
    CallbackReceiver,
    FaultProxy,
    HttpRequest,
)
from payonce.providers.interface import AnyConnector, LeaseCheck, Session, Submitter
from payonce.providers.settings import variable_prefix
from payonce.runtime.database import Database
from payonce.runtime.settings import KafkaSettings, Settings
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Finding, Notice
from payonce.schemas.payments import Payment, Status, Step, StepEvent
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested

T = TypeVar("T")

_MOST_IN_A_SUBMISSION = 3  # enough to show a finding in the wrong place


@dataclass(frozen=True)
class RunningSimulator:
    """What the conformance tests need to know about the plug-in's simulator."""

    url: str  # plain HTTP on this machine
    # The connector's settings other than BASE_URL, without their prefix: {"API_KEY": "..."}.
    settings: Mapping[str, str]
    # Returns the amount, in minor units, of each movement that the simulator made for this payment.
    # It must first wait until the simulator has finished its work and has sent its callbacks.
    money_moved: Callable[[Payment], Sequence[int]]
    # Makes the simulator decline this payment when it arrives. Without it, one test is skipped.
    decline: Callable[[Payment], object] | None = None


class Harness:
    """One test's connector, with the fault proxy between it and the simulator."""

    def __init__(
        self,
        provider: str,
        connector_class: type[AnyConnector],
        simulator: RunningSimulator,
        receiver: CallbackReceiver,
        counterparty_for: Callable[[str, Kind], Counterparty],
        database_url: str | None,
    ) -> None:
        address = urlsplit(simulator.url)
        if address.scheme != "http" or address.hostname not in (HOST, "localhost", "::1"):
            raise ValueError("These tests move money, so the simulator must use plain HTTP on this machine.")
        self.provider = provider
        self.simulator = simulator
        self.receiver = receiver
        self._connector_class = connector_class
        self._counterparty_for = counterparty_for
        self._database_url = database_url
        self._held = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._held:
            self._runner = self._held.enter_context(asyncio.Runner())
            self.proxy = self._held.enter_context(FaultProxy(self.simulator.url))
            self._database = Database(self._database_url or "", "processor", size=2, uses_clock=False)
            if self._database_url:
                self._enter(self._database)
            else:
                self._database.withheld = "This plug-in uses Postgres, so override the fixture database_url."
            self.receiver.requests.clear()
            self.connector = self.make_connector()
            self.session = self.open(self.connector)
            self._held = self._held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._runner.run(work)

    def _enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        entered = self.run(manager.__aenter__())
        self._held.callback(lambda: self.run(manager.__aexit__(None, None, None)))
        return entered

    # Connectors and sessions

    def make_connector(
        self, changes: Mapping[str, str] = {}, *, name: str | None = None, without: Collection[str] = ()
    ) -> AnyConnector:
        name = name or self.provider
        given = {**self.simulator.settings, "PROVIDER": self.provider, "BASE_URL": self.proxy.url, **changes}
        with _empty_environment() as patch:
            for setting in given.keys() - without:
                patch.setenv(variable_prefix(name) + setting, given[setting])
            return self._connector_class(name, self._connector_class.settings_class.of(name))

    def secrets(self) -> set[str]:
        """The names of the settings that hold a secret."""
        return {name.upper() for name, value in self.connector.settings if isinstance(value, SecretStr)}

    def open(self, connector: AnyConnector, timeout_seconds: float = PATIENCE_SECONDS) -> "OpenSession":
        with _empty_environment():
            settings = Settings(
                database_url=SecretStr(self._database_url or ""),
                kafka=KafkaSettings(bootstrap_servers="unused"),
                public_url=self.receiver.url,
                provider_timeout_seconds=timeout_seconds,
                lease_seconds=2 * timeout_seconds,
            )

        async def make() -> AbstractAsyncContextManager[Session]:  # a plug-in may need a running event loop
            return connector.open(settings, self._database)

        return OpenSession(self, self._enter(self.run(make())), timeout_seconds)

    # Payments

    def payment_types(self) -> list[tuple[str, Kind]]:
        """Every currency and kind that the connector takes."""
        return [(currency, kind) for currency, by_kind in self.connector.limits.items() for kind in by_kind]

    def new_request(self, currency: str, kind: Kind, number: int = 0) -> PaymentRequested:
        """Each `number` gives another amount. A refund gets the amount that its collection would get."""
        by_kind = self.connector.limits[currency]
        least, step = max(limits.least for limits in by_kind.values()), by_kind[kind].step
        return PaymentRequested(
            payment_id=str(uuid.uuid4()),
            merchant_id="conformance",
            wallet_id="conformance",
            kind=kind,
            amount_minor=min((least // step + 123 + number) * step, by_kind[kind].most),
            currency=currency,
            counterparty=self._counterparty_for(currency, kind),
            description="Conformance test",
        )

    def new_submission(self, currency: str, kind: Kind) -> list[Payment]:
        count = min(self.connector.payments_per_submission, _MOST_IN_A_SUBMISSION)
        return [self.new_payment(currency, kind, number) for number in range(count)]

    def new_payment(self, currency: str, kind: Kind, number: int = 0) -> Payment:
        """A payment whose first attempt has just been claimed. For a refund, a collection is paid first."""
        request, now = self.new_request(currency, kind, number), utc_now()
        terms = request.model_dump(by_alias=False, exclude={"type", "connector"})
        terms["counterparty"] = self.connector.read_counterparty(request)
        if kind is Kind.REFUND:
            terms |= self._paid_collection(currency, number)
        payment = Payment(
            **terms,
            version=2,
            status=Status.SUBMITTING,
            connector=self.connector.name,
            provider_account=self.connector.account_digests[kind],
            created_at=now,
            attempt=1,
            tries=1,
            open_attempts=(1,),
            step=Step(version=2, at=now, event=StepEvent.CLAIMED, status=Status.SUBMITTING),
        )
        if (window := self.connector.idempotency_window) is None:
            return payment
        frozen = {"submission": self.session.submitter.freeze(payment), "resend_until": now + window}
        return Payment.model_validate(dict(payment) | frozen)  # fails if the frozen text is too long to store

    def _paid_collection(self, currency: str, number: int) -> dict[str, object]:
        collection = self.new_payment(currency, Kind.COLLECTION, number)
        findings = self.follow(collection, *self.session.submit([collection]))
        receipt = next((finding.receipt for finding in findings if finding.receipt), None)
        return {"refund_of": collection.payment_id, "original_receipt": receipt}

    # What the provider says later

    def money_moved(self, payment: Payment) -> list[int]:
        return list(self.simulator.money_moved(payment))

    def read_callback(self, connector: AnyConnector, request: HttpRequest) -> Sequence[Evidence | Notice]:
        reader = connector.callback_reader()
        assert reader, "The simulator sent a callback, but the connector has no callback reader."
        name, _, path = urlsplit(request.path).path.removeprefix("/callbacks/").partition("/")
        assert name == self.connector.callback_name, "A callback must go to /callbacks/CALLBACK_NAME."
        assert request.method in reader.methods, f"Add {request.method} to the callback reader's methods."
        return reader.read_callback(path, request.headers, request.body)

    def called_back(self, payment: Payment) -> list[Evidence]:
        """Waits for the simulator to finish, and returns what its callbacks have said about the payment."""
        self.money_moved(payment)
        return [
            result
            for request in list(self.receiver.requests)
            for result in self.read_callback(self.connector, request)
            if isinstance(result, Evidence) and result.payment_id == payment.payment_id
        ]

    def ask(self, payment: Payment, reference: str | None) -> list[Finding]:
        """Returns the answer to a query and the callbacks that it caused, or nothing if we cannot ask."""
        payment = payment.model_copy(update={"provider_reference": reference})
        if not self.session.session.can_ask(payment):
            return []
        earlier = len(self.called_back(payment))
        return [self.session.query(payment), *self.called_back(payment)[earlier:]]

    def follow(self, payment: Payment, reply: Finding) -> list[Finding]:
        """Returns all that Payonce would learn: the reply, the callbacks and then the answer to a query."""
        findings = [reply, *self.called_back(payment)]
        return findings + self.ask(payment, reference_in(findings))


class OpenSession:
    """A session and its submitter. Each call is checked against the rules that hold for every call."""

    def __init__(self, harness: Harness, session: Session, timeout_seconds: float) -> None:
        self._harness = harness
        self._timeout_seconds = timeout_seconds
        self.session = session
        self.submitter: Submitter = resolve_name(session.connector.submitter_class)(session)

    def submit(self, payments: Sequence[Payment], lease_holds: LeaseCheck = lambda: True) -> list[Finding]:
        findings = self._call("submit_many", self.submitter.submit_many(payments, lease_holds))
        assert len(findings) == len(payments), "submit_many must return one finding for each payment."
        return list(map(_plain_finding, findings))

    def submit_as_lease_ends(self, payments: Sequence[Payment]) -> list[Finding]:
        """The lease holds at the start, and ends as soon as the submitter waits for anything."""
        ended = asyncio.Event()

        async def submit() -> Sequence[Finding]:
            asyncio.get_running_loop().call_soon(ended.set)
            return await self.submitter.submit_many(payments, lambda: not ended.is_set())

        return list(self._call("submit_many", submit()))

    def query(self, payment: Payment) -> Finding:
        return _plain_finding(self._call("query", self.session.query(payment)))

    def _call(self, method: str, call: Coroutine[Any, Any, T]) -> T:
        async def in_time() -> T:
            task = asyncio.create_task(call)
            # One call can make several requests, for example to fetch a token first.
            await asyncio.wait([task], timeout=10 * self._timeout_seconds)
            assert not task.cancel(), f"{method} must give up after provider_timeout_seconds."
            if error := task.exception():
                raise AssertionError(f"{method} must not raise, but it raised {error!r}.") from error
            return task.result()

        return self._harness.run(in_time())


def reference_in(findings: Sequence[Finding]) -> str | None:
    return next((finding.provider_reference for finding in findings if finding.provider_reference), None)


def _plain_finding(finding: Finding) -> Finding:
    assert type(finding) is Finding, "Return a Finding. Payonce turns it into evidence."
    return finding


@contextmanager
def _empty_environment() -> Iterator[pytest.MonkeyPatch]:
    """Hides the developer's own settings, which may hold the credentials of a real provider."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.upper().startswith("PAYONCE_")]:
            patch.delenv(name)
        yield patch
