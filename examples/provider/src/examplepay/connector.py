"""The plug-in's entry point: its settings, what ExamplePay takes, and where the other parts are."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta

from examplepay.callbacks import ExamplePayCallbacks
from examplepay.session import ExamplePaySession
from payonce.providers.interface import Connector, InvalidPayment, Limits
from payonce.providers.settings import ConnectorSettings, Credential
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested


class ExamplePaySettings(ConnectorSettings):
    account_id: str | None = None
    api_key: Credential | None = None
    callback_secret: Credential | None = None


class ExamplePayConnector(Connector[ExamplePaySettings]):
    title = "ExamplePay"
    settings_class = ExamplePaySettings
    submitter_class = "examplepay.submit:ExamplePaySubmitter"
    payments_per_submission = 50

    def supported(self) -> Mapping[str, Mapping[Kind, Limits]]:
        return {
            "USD": {Kind.PAYOUT: Limits(least=1, most=50_000_00)},
            "JPY": {Kind.PAYOUT: Limits(least=100, most=5_000_000)},  # the yen has no decimals
        }

    def read_counterparty(self, request: PaymentRequested) -> Counterparty:
        given = request.counterparty
        account = given.account.replace(" ", "").upper()
        if not re.fullmatch(r"EX[0-9]{8}", account):
            raise InvalidPayment("invalid_account", "counterparty.account", "An account is EX and 8 digits.")
        return Counterparty(account=account, name=given.name)

    def account(self, kind: Kind) -> Sequence[str | None]:
        return [self.settings.account_id]

    def open(self, settings: Settings, database: Database) -> ExamplePaySession:
        return ExamplePaySession(self, settings)

    def callback_reader(self) -> ExamplePayCallbacks | None:
        if not self.configured:
            return None
        return ExamplePayCallbacks(self.name, self.settings.required("callback_secret"))

    @property
    def idempotency_window(self) -> timedelta:
        return timedelta(hours=24)  # ExamplePay promises to remember a payout's id for this long
