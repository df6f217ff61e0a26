"""The Increase plug-in's entry point: what Increase takes, and where the other parts are."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from payonce.increase import accounts
from payonce.increase.replies import CURRENCY
from payonce.increase.session import IncreaseSession
from payonce.increase.settings import IncreaseSettings
from payonce.increase.webhooks import IncreaseWebhooks
from payonce.providers.interface import Connector, Limits
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested

_NETWORK_CAP_MINOR = 10_000_000_00


class IncreaseConnector(Connector[IncreaseSettings]):
    title = "Increase"
    settings_class = IncreaseSettings
    submitter_class = "payonce.increase.submit:IncreaseSubmitter"
    simulator_class = "payonce.increase.simulator.api:IncreaseSimulator"

    def supported(self) -> Mapping[str, Mapping[Kind, Limits]]:
        return {CURRENCY: {Kind.PAYOUT: Limits(1, _NETWORK_CAP_MINOR)}}

    def read_counterparty(self, request: PaymentRequested) -> Counterparty:
        return accounts.read_counterparty(request)

    def account(self, kind: Kind) -> Sequence[str | None]:
        return []

    def source_account(self) -> str | None:
        return self.settings.source_account_number_id

    def open(self, settings: Settings, database: Database) -> IncreaseSession:
        return IncreaseSession(self, settings)

    def callback_reader(self) -> IncreaseWebhooks | None:
        """Webhooks are optional, because queries find the same outcomes a little later."""
        secret = self.settings.webhook_secret
        return IncreaseWebhooks(self.name, secret.get_secret_value()) if secret else None

    @property
    def idempotency_window(self) -> timedelta:
        return timedelta(seconds=self.settings.idempotency_window_seconds)
