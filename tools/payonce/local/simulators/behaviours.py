"""The behaviours and forcing accounts of the two providers that the demo and the drill pay through."""

from typing import NamedTuple

from payonce.increase.simulator.api import IncreaseSimulator
from payonce.mpesa.simulator.api import DarajaSimulator
from payonce.simulation.installed import list_behaviours


class ForcingNumbers(NamedTuple):
    """One forcing account, as M-Pesa and Increase spell it."""

    number: int
    name: str
    phone: str
    bank_account: str


BEHAVIOURS = list_behaviours({"increase": IncreaseSimulator, "mpesa": DarajaSimulator})

FORCING_ACCOUNTS = {
    account.name: ForcingNumbers(
        account.number,
        account.name,
        DarajaSimulator.forcing_account(account.number),
        IncreaseSimulator.forcing_account(account.number),
    )
    for account in DarajaSimulator.forcing_accounts
}
