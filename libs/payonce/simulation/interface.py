"""What a provider's simulator implements. "Writing a simulator" in docs/simulators.md is the guide."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from aiohttp import web

from payonce.providers.interface import AnyConnector
from payonce.simulation.behaviours import (
    COMMON_BEHAVIOURS,
    COMMON_FORCING_ACCOUNTS,
    Behaviour,
    Effects,
    ForcingAccount,
)
from payonce.simulation.callbacks import Callback
from payonce.simulation.calls import Call, CallName, Rail, Reply
from payonce.simulation.history import Operation, OperationKind
from payonce.simulation.inputs import Switches
from payonce.simulation.planting import Planting

if TYPE_CHECKING:
    from payonce.simulation.engine import Engine

W = TypeVar("W", bound=Switches)


@dataclass(frozen=True)
class Setup:
    """What a simulator makes up a connector's settings from."""

    url: str
    secret: str
    further_connector: str | None = None  # its name, unless it is the connector named after the provider

    def derive(self, purpose: str, length: int) -> str:
        """Returns `length` hex digits, which are the same for the same secret, connector and purpose."""
        parts = [purpose, *filter(None, [self.further_connector]), self.secret]
        return hashlib.shake_256(":".join(parts).encode()).hexdigest(length // 2)


class Settlement(NamedTuple):
    """What an operation gains when it is paid."""

    receipt: str | None = None
    fee_minor: int = 0


@dataclass(frozen=True)
class StatementRequest:
    layout: str
    start: datetime | None  # None means from the first movement
    end: datetime
    # Reads the provider's movements, including those outside the period. Call it as often as you need.
    newest_first: Callable[[], Iterable[Operation]]


class ProviderSimulator(ABC, Generic[W]):
    """Plays one provider for one connector. A connector names its subclass in `simulator_class`.

    It must not share parsing code with the provider's adapter. If it did, it would share the adapter's
    mistakes, and no test could find them.
    """

    rails: ClassVar[Sequence[Rail]]
    behaviours: ClassVar[Sequence[Behaviour]] = COMMON_BEHAVIOURS
    forcing_accounts: ClassVar[Sequence[ForcingAccount]] = COMMON_FORCING_ACCOUNTS
    switches_class: ClassVar[type[Switches]] = Switches
    statement_layouts: ClassVar[Mapping[str, str]] = {}  # each layout's name and content type

    def __init__(self, engine: "Engine", connector: AnyConnector) -> None:
        """Raises Fatal if the connector lacks a credential that the simulator must check."""
        self.engine = engine
        self.history = engine.history
        self.provider = connector.provider

    @classmethod
    @abstractmethod
    def connector_settings(cls, setup: Setup) -> dict[str, str]:
        """Returns the settings that point a connector at this simulator, by names such as `BASE_URL`."""

    @classmethod
    @abstractmethod
    def forcing_account(cls, number: int) -> str:
        """Returns the forcing account with this number, spelt as the provider receives it."""

    @abstractmethod
    def routes(self) -> Iterable[web.RouteDef]:
        """Returns the provider's API. All providers share one port, so no other may use the same paths."""

    @abstractmethod
    def error_reply(self, name: str, call: Call) -> Reply:
        """Returns the error that hides the true reply. `name` is "error", or one of your own behaviours'."""

    def settle(self, operation: Operation) -> Settlement:
        return Settlement()

    def callback(self, operation: Operation, effects: Effects) -> Callback | None:
        """Returns the callback that reports a paid or failed operation, if the provider sends one."""
        return None

    def plant(self, planting: Planting, original: Operation | None) -> Operation:
        """Returns `planting.change` of the original, or of a stranger's payment, with a new id.

        Raises ValueError if the provider could not have made such a movement.
        """
        raise ValueError(f"The simulator of {self.provider} cannot plant a movement")

    def statement(self, request: StatementRequest) -> Iterator[bytes]:
        """Yields the file in small pieces. It is asked only for one of `statement_layouts`."""
        return iter(())

    async def start(self) -> None:
        """Starts anything that is not an HTTP route, such as a file server."""

    async def close(self) -> None:
        """Stops what `start` started."""

    # The rest are for a subclass to use, and not to override.

    @property
    def switches(self) -> W:
        return cast(W, self.engine.switches)

    def call(
        self, name: CallName, rail: Rail, payment_id: str | None = None, account: str | None = None
    ) -> Call:
        return Call(self.provider, name, rail, payment_id, account)

    def find(self, key: object, *kinds: OperationKind) -> Operation | None:
        """Returns the present state of this provider's operation that has this id, key or receipt."""
        return self.history.latest(self.provider, key, *kinds)


AnySimulator = ProviderSimulator[Any]
