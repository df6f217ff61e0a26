"""Makes the M-Pesa movements that a test plants."""

import re

from payonce.mpesa.simulator.requests import ACCOUNT_REFERENCE, PHONE
from payonce.mpesa.simulator.wording import new_conversation_id
from payonce.schemas.base import utc_now
from payonce.simulation.history import Operation
from payonce.simulation.planting import Planting


def planted_movement(planting: Planting, original: Operation | None) -> Operation:
    if original is None:
        original = planting.stranger("collection", "KES", "254711000111")
        if planting.kind in (None, "collection"):
            original = original.model_copy(update={"reference": "WALKIN"})
    movement = planting.change(original)
    if not re.fullmatch(PHONE, movement.account):
        raise ValueError("An M-Pesa account is a phone number such as 254711000111")
    if planting.reference is not None and not re.fullmatch(ACCOUNT_REFERENCE, planting.reference):
        raise ValueError("An M-Pesa reference has 1 to 12 letters, digits, spaces, dots or dashes")
    return movement.model_copy(update={"id": new_conversation_id(utc_now()), "created_at": movement.at})
