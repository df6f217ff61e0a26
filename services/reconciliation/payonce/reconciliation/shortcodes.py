"""Our M-Pesa shortcodes, and which payments the statement of each one holds."""

from payonce.mpesa.settings import MpesaSettings
from payonce.reconciliation.statement import Statement
from payonce.runtime.errors import Fatal
from payonce.schemas.requests import Kind


class StatementSettings(MpesaSettings):
    @property
    def own_shortcodes(self) -> set[str]:
        numbers = (self.shortcode, self.till_number, self.store_number, self.payout_shortcode)
        return {number for number in numbers if number}


def kinds_of(statement: Statement, mpesa: StatementSettings) -> set[str]:
    """The kinds of payment that go through this statement's account. Raises Fatal if it is not ours."""
    if not statement.shortcode or not mpesa.own_shortcodes:
        return set()
    if statement.shortcode not in mpesa.own_shortcodes:
        advice = "Export the statement of this deployment's shortcode."
        if mpesa.till_number:
            advice += " If this is your Till's store number, set PAYONCE_MPESA__STORE_NUMBER to it."
        raise Fatal(
            f"{statement.name} is for shortcode {statement.shortcode}, which is not in the PAYONCE_MPESA__ "
            f"settings. {advice}"
        )
    kinds: set[str] = set()
    # A head office's statement does not hold its stores' payments, so it cannot show that one is missing.
    if statement.shortcode in (mpesa.store_number or mpesa.shortcode, mpesa.till_number):
        kinds |= {Kind.COLLECTION, Kind.REFUND}
    if statement.shortcode == mpesa.payout_shortcode:
        kinds.add(Kind.PAYOUT)
    return kinds if statement.of_payments_account else set()
