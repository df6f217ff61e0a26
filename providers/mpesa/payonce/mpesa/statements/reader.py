"""The M-Pesa plug-in's statement reader, which knows the payments that each shortcode's statement lists."""

from collections.abc import Collection, Mapping, Sequence

from payonce.mpesa.constants import NAIROBI
from payonce.mpesa.settings import MpesaSettings
from payonce.mpesa.statements.export_file import read_export
from payonce.providers.settings import variable_prefix
from payonce.providers.statements import Statement, StatementReader
from payonce.schemas.requests import Kind


class MpesaStatementReader(StatementReader[MpesaSettings]):
    time_zone = NAIROBI

    def accounts(self) -> Mapping[str, Collection[Kind]]:
        settings = self.connector.settings
        customer_kinds = {Kind.COLLECTION, Kind.REFUND}
        payout_shortcode = settings.payout_shortcode
        # Payouts leave from SHORTCODE by default. But if the connector also collects there, it is likely a
        # Paybill or a Till that never pays out, so its statement is not taken to prove a payout's absence.
        if Kind.COLLECTION not in settings.kinds:
            payout_shortcode = payout_shortcode or settings.shortcode
        kinds: dict[str, set[Kind]] = {}
        for shortcode, listed in (
            # With a store number, SHORTCODE is the head office's, whose statement lacks the store's sales.
            (settings.shortcode, set() if settings.store_number else customer_kinds),
            (settings.store_number, customer_kinds),
            (settings.till_number, customer_kinds),
            (payout_shortcode, {Kind.PAYOUT}),
        ):
            if shortcode:
                kinds.setdefault(shortcode, set()).update(listed)
        return kinds

    def read(self, content: bytes, name: str, own_accounts: Collection[str]) -> Sequence[Statement]:
        return [read_export(content, name, own_accounts)]

    def explain_unknown_account(self, account: str) -> str:
        prefix = variable_prefix(self.connector.name)
        message = f"shortcode {account}, which is not in the {prefix} settings."
        if self.connector.settings.till_number:
            message += f" If this is your Till's store number, set {prefix}STORE_NUMBER to it."
        return message
