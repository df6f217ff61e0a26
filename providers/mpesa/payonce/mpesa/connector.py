"""The M-Pesa plug-in's entry point: what M-Pesa takes, and where the other parts are."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from payonce.mpesa.callbacks import MpesaCallbacks
from payonce.mpesa.constants import CURRENCY, SHILLING_MINOR
from payonce.mpesa.session import MpesaSession
from payonce.mpesa.settings import MpesaSettings
from payonce.providers.interface import Connector, InvalidPayment, Limits
from payonce.providers.phones import national_number
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested

_LEAST_SHILLINGS = {Kind.PAYOUT: 10, Kind.COLLECTION: 1, Kind.REFUND: 1}
_MOBILE = re.compile(r"254[17][0-9]{8}")


class MpesaConnector(Connector[MpesaSettings]):
    title = "M-Pesa"
    settings_class = MpesaSettings
    submitter_class = "payonce.mpesa.submit:MpesaSubmitter"
    statement_reader_class = "payonce.mpesa.statements.reader:MpesaStatementReader"
    simulator_class = "payonce.mpesa.simulator.api:DarajaSimulator"
    account_type = "phone"
    shows_short_code = True
    password_advice = (
        "The initiator's password is wrong, expired or locked, so payouts, refunds and their status queries "
        "wait. Collections go on. Set the right initiator name and security credential, and restart the "
        "processor and recovery. If the settings are right, have the initiator unlocked, and then resume."
    )

    def supported(self) -> Mapping[str, Mapping[Kind, Limits]]:
        most = self.settings.max_shillings * SHILLING_MINOR
        return {
            CURRENCY: {
                kind: Limits(least * SHILLING_MINOR, most, SHILLING_MINOR)
                for kind, least in _LEAST_SHILLINGS.items()
            }
        }

    def read_counterparty(self, request: PaymentRequested) -> Counterparty:
        given = request.counterparty
        if given.routing_number is not None:
            raise InvalidPayment(
                "invalid_routing_number",
                "counterparty.routingNumber",
                "KES goes to a phone and takes no routing number. Check the currency.",
            )
        if _MOBILE.fullmatch(given.account):
            return given
        phone = f"254{national_number(given.account, 'KE') or ''}"
        if not _MOBILE.fullmatch(phone):
            raise InvalidPayment(
                "invalid_phone",
                "counterparty.account",
                "The account must be a Kenyan mobile number: 07, 01, +2547 or +2541, then 8 digits.",
            )
        return Counterparty(account=phone, name=given.name)

    def account(self, kind: Kind) -> Sequence[str | None]:
        settings = self.settings
        if kind is Kind.PAYOUT:
            return [settings.payout_shortcode or settings.shortcode]
        return [settings.shortcode, settings.till_number]

    def open(self, settings: Settings, database: Database) -> MpesaSession:
        return MpesaSession(self, settings, database)

    def callback_reader(self) -> MpesaCallbacks | None:
        wanted = self.configured or self.settings.callback_secret
        return MpesaCallbacks(self.name, self.settings) if wanted else None

    @property
    def callback_name(self) -> str:
        """Safaricom bans words such as "mpesa" and "sql" from URLs, so we use a digest of the name."""
        if self.name == self.provider:
            return "daraja"
        return "daraja-" + hashlib.sha256(self.name.encode()).hexdigest()[:8]

    @property
    def receipt_scope(self) -> str:
        return self.provider  # a receipt is unique across all of M-Pesa
