"""Increase's one rail, and the behaviours and switches that only Increase has."""

from payonce.simulation.behaviours import SUBMIT, Behaviour, instead_of_acting
from payonce.simulation.calls import Rail
from payonce.simulation.inputs import Switches

TRANSFER = Rail("transfer", usual_failure="account_closed")

OWN_BEHAVIOURS = (
    instead_of_acting("payee_unknown", "404: no such saved payee", SUBMIT),
    instead_of_acting("empty_float", "409 from Increase", SUBMIT),
    Behaviour("requires_attention", "Has that status until released", {"hold": "requires_attention"}),
)


class IncreaseSwitches(Switches):
    # Increase does not document which status a repeated request shows.
    replay_shows_first_status: bool = False
