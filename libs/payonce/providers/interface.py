"""What a provider's plug-in implements. docs/writing-a-provider.md is the guide.

A plug-in registers one subclass of `Connector` in the entry point group `payonce.providers`. Payonce makes
one instance of it for each connector in the settings. A plug-in only reports what its provider said.
The processor decides what that means for a payment.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, Generic, Protocol, TypeVar, runtime_checkable

from payonce.providers.settings import ConnectorSettings
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings
from payonce.schemas.evidence import Evidence, Finding, Notice
from payonce.schemas.ids import MAIN_POOL, derive_id
from payonce.schemas.payments import Payment
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested

S = TypeVar("S", bound=ConnectorSettings)

# Says whether the claim on a payment is still valid. Nothing may be sent once it returns False.
LeaseCheck = Callable[[], bool]


class InvalidPayment(Exception):
    """The provider could never take this request. `field` is its path in `payment.requested`."""

    def __init__(self, code: str, field: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.field = field


class ForgedCallback(Exception):
    """The token or signature is wrong, so nothing in the callback may be used."""


@dataclass(frozen=True)
class Limits:
    """The amounts that a provider takes, in minor units."""

    least: int
    most: int
    step: int = 1  # every amount must be a multiple of this


class Session(ABC):
    """A connector's open connection to its provider. It holds the credentials, and only asks questions."""

    # Identifies the password that payouts, refunds and the queries about them carry.
    # Set it only if the provider locks that password after repeated failures.
    password_digest: str | None = None

    def __init__(self, connector: "Connector[Any]") -> None:
        self.connector = connector

    def can_ask(self, payment: Payment) -> bool:
        """Returns False if a query needs a reference that the provider never gave us."""
        return True

    @abstractmethod
    async def query(self, payment: Payment) -> Finding:
        """Asks about the latest attempt. It must not raise for any reply or network error.

        Return `not_sent` or `refused` if the query itself got no answer, and it will be repeated.
        Return `unknown` for "not found", and if the answer will come by callback.
        """


class Submitter(ABC):
    """Sends payments to the provider. Only the processor makes one, by calling `YourSubmitter(session)`."""

    def freeze(self, payment: Payment) -> str | None:
        """If the provider is idempotent, returns the text that every attempt must send.

        Payonce stores it in `payment.submission`, so a later change of settings cannot alter a resend.
        It may have 1,000 characters at most. A resend may share its submission with other payments than
        the first attempt did, so each payment needs an idempotency key of its own.
        """
        return None

    @abstractmethod
    async def submit_many(self, payments: Sequence[Payment], lease_holds: LeaseCheck) -> Sequence[Finding]:
        """Sends the payments in one submission, and returns a finding for each, in the same order.

        They have one kind and one currency, and there are at most `Connector.payments_per_submission`.
        It must not raise for any reply or network error. It must call `lease_holds` just before it
        writes, and return `not_sent` if that is False. `Transport.send` does both.
        """


class SingleSubmitter(Submitter):
    """The submitter of a provider that takes one payment in each call."""

    @abstractmethod
    async def submit(self, payment: Payment, lease_holds: LeaseCheck) -> Finding:
        """Makes attempt number `payment.attempt`, under the rules of `submit_many`."""

    async def submit_many(self, payments: Sequence[Payment], lease_holds: LeaseCheck) -> Sequence[Finding]:
        [payment] = payments
        return [await self.submit(payment, lease_holds)]


class CallbackReader(ABC):
    """Reads what the provider sends to us. Ingest runs it, so it must need no credential that can spend."""

    methods: ClassVar[Sequence[str]] = ("POST",)  # POST, PUT or both
    reply: ClassVar[Mapping[str, object]] = {}  # the JSON that tells the provider "received"

    @abstractmethod
    def read_callback(
        self, path: str, headers: Mapping[str, str], body: bytes
    ) -> Sequence[Evidence | Notice]:
        """Reads a request to `/callbacks/{callback_name}/{path}`. Raises ForgedCallback.

        Return nothing if it is genuine but names no payment. Return `unknown` evidence if it names a
        payment, but its result cannot be read.
        """


class Connector(ABC, Generic[S]):
    """One set of credentials at one provider. Every process makes one, so it must work without secrets."""

    title: ClassVar[str]  # the provider's name as people write it
    settings_class: ClassVar[type[ConnectorSettings]]

    # Each of these three is written `module:Class`, so that only the processes that need it import it.
    submitter_class: ClassVar[str]
    statement_reader_class: ClassVar[str | None] = None
    simulator_class: ClassVar[str | None] = None

    account_type: ClassVar[str] = "bank_account"  # or "phone"
    payments_per_submission: ClassVar[int] = 1
    shows_short_code: ClassVar[bool] = False  # whether customers and statements see a payment's short code
    password_advice: ClassVar[str] = "Set the right password, and restart the processor and recovery."

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings

    @abstractmethod
    def supported(self) -> Mapping[str, Mapping[Kind, Limits]]:
        """The provider's limits, by currency and then by kind of payment."""

    @abstractmethod
    def read_counterparty(self, request: PaymentRequested) -> Counterparty:
        """Checks the account, and returns it in its one normal spelling. Raises InvalidPayment.

        The error's message must not repeat the account, because it goes into logs and dead letters.
        """

    @abstractmethod
    def account(self, kind: Kind) -> Sequence[str | None]:
        """The settings that say which of our accounts this kind of payment uses, such as an account number.

        A payment is sent and queried only while these and the base URL are unchanged. Leave out secrets,
        because they are replaced from time to time.
        """

    @abstractmethod
    def open(self, settings: Settings, database: Database) -> AbstractAsyncContextManager[Session]:
        """Opens a session. Raises Fatal, naming the variable, if a credential is missing."""

    def source_account(self) -> str | None:
        """A setting like those of `account` that only sending needs. Recovery may run without it."""
        return None

    def callback_reader(self) -> CallbackReader | None:
        return None

    @property
    def callback_name(self) -> str:
        """The part of a callback's URL that follows `/callbacks/`. No two connectors may share it."""
        return self.name

    @property
    def idempotency_window(self) -> timedelta | None:
        """How long a resend with the same key cannot pay twice. None means that a resend pays again."""
        return None

    @cached_property
    def receipt_scope(self) -> str:
        """A receipt is booked once among all connectors that have the same scope.

        The default is one account. Return `self.provider` if receipts are unique across the provider.
        """
        account = (*self.account(Kind.COLLECTION), self.source_account())
        # The address is used only if nothing else names the account, because an address can move.
        return f"{self.provider}/{_digest(*account) if any(account) else _digest(self.settings.base_url)}"

    @property
    def configured(self) -> bool:
        return self.settings.base_url is not None

    # Payonce works out the rest. A plug-in does not override them.

    @property
    def provider(self) -> str:
        return self.settings.provider or self.name

    @property
    def pool(self) -> str:
        return self.settings.pool

    @cached_property
    def limits(self) -> Mapping[str, Mapping[Kind, Limits]]:
        """`supported`, without the kinds that this connector's settings leave out."""
        return {
            currency: {kind: limits for kind, limits in by_kind.items() if kind in self.settings.kinds}
            for currency, by_kind in self.supported().items()
        }

    @cached_property
    def account_digests(self) -> Mapping[Kind, str]:
        """What admission stores in `Payment.provider_account`, by kind.

        What only sending depends on follows a dot: the source account, and the pool unless it is `main`.
        """
        address = (self.settings.base_url or "").rstrip("/")
        has_source = self.source_account() or self.pool != MAIN_POOL
        source = f".{_digest(self.source_account(), self.pool)}" if has_source else ""
        return {
            kind: _digest(self.provider, address, str(kind is Kind.PAYOUT), *self.account(kind)) + source
            for kind in Kind
        }


def _digest(*parts: str | None) -> str:
    return derive_id(*(part or "" for part in parts))[-12:]


@dataclass(frozen=True)
class RecordedPayment:
    """One line of a provider's own record."""

    payment_id: str | None  # None if something other than Payonce made it
    created_at: datetime
    currency: str
    finding: Finding  # with the provider's reference and amount


# Awaited before each request, so that the caller can keep to a rate limit.
WaitTurn = Callable[[], Awaitable[None]]


@runtime_checkable
class RecordKeeper(Protocol):
    """A session that can list what the provider did, for reconciliation. Other providers have statements."""

    def recorded_payments(
        self, since: datetime, until: datetime, wait_turn: WaitTurn | None = None
    ) -> AsyncIterator[RecordedPayment]:
        """Lists those created from `since` to just before `until`. Raises Outage if it cannot list all."""


AnyConnector = Connector[Any]
