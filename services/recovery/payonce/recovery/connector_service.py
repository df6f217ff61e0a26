"""Shows, pauses and resumes connectors. The API and the console both use it."""

from dataclasses import dataclass
from datetime import datetime

from payonce.directory.audit import audit
from payonce.providers.gate import Gate
from payonce.providers.gate_store import read_gate
from payonce.providers.interface import AnyConnector
from payonce.providers.registry import Connectors
from payonce.providers.unsent_holds import pause, resume
from payonce.runtime.database import Database
from payonce.runtime.directory_store import wait_for_kafka
from payonce.schemas.base import Model, utc_now


class ProviderState(Model):
    provider: str  # the same as `connector`
    connector: str
    provider_type: str  # the plug-in's name
    pool: str
    condition: str
    held_by: str | None
    paused_until: datetime | None
    pause_reason: str | None
    outgoing_only: bool  # the pause holds back payouts and refunds, and nothing else
    collections_only: bool  # the pause holds back collections, and nothing else
    queries_failing: bool
    password_refused: bool  # calls that use the password are stopped; also set while the condition is `held`
    advice: str | None  # what a person must do, if calls will not start again by themselves


@dataclass(frozen=True)
class ConnectorService:
    database: Database
    connectors: Connectors

    async def states(self) -> list[ProviderState]:
        async with self.database.connection() as connection:
            return [
                connector_state(connector, await read_gate(connection, name), utc_now())
                for name, connector in self.connectors.items()
            ]

    async def set_paused(self, operator: str, name: str, paused: bool) -> ProviderState:
        """It takes effect at once, even while Kafka is down."""
        async with self.database.connection() as connection:
            async with connection.transaction():
                if paused:
                    gate = await pause(connection, name, operator, take_over=True)
                else:
                    gate = await resume(connection, name)
                await audit(connection, operator, "provider.paused" if paused else "provider.resumed", [name])
            await wait_for_kafka(connection)
        return connector_state(self.connectors[name], gate, utc_now())


def connector_state(connector: AnyConnector, gate: Gate, now: datetime) -> ProviderState:
    paused = now < gate.pauses_end
    refused = gate.password.stops_calls(now)
    outgoing, collections = refused or gate.holds_back("outgoing", now), gate.holds_back("collections", now)
    reason = "testing_password" if gate.pauses_end == gate.password.next_test_at else gate.pause_reason
    return ProviderState(
        provider=connector.name,
        connector=connector.name,
        provider_type=connector.provider,
        pool=connector.pool,
        condition=gate.condition(now),
        held_by=gate.held_by,
        paused_until=gate.pauses_end if paused else None,
        pause_reason=reason if paused else None,
        outgoing_only=outgoing and not collections,
        collections_only=collections and not outgoing,
        queries_failing=gate.queries.failing(now),
        password_refused=refused,
        advice=connector.password_advice if refused else None,
    )
