"""Records on `payment-notes`: what the processor decided without changing a payment.

Together with `payment-status` and `dead-letter`, this topic tells a restored database everything that the
processor decided.
"""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Event
from payonce.schemas.ids import Uuid
from payonce.schemas.payments import Step
from payonce.schemas.requests import CancelRequested

STEPS_IN_A_NOTE = 25  # a step is under 15 KB, so a note stays below MAX_RECORD_BYTES


class PaymentNoted(Event):
    """Steps of a payment's history that are in no snapshot, such as evidence that was ignored."""

    type: Literal["payment.noted"] = "payment.noted"
    payment_id: Uuid
    steps: tuple[Step, ...]

    @property
    def key(self) -> str:
        return self.payment_id


class TopicsRebuilt(Event):
    """`payonce rebuild-topics` ran. The offsets in any older backup refer to the old topics."""

    type: Literal["topics.rebuilt"] = "topics.rebuilt"
    rebuild_id: Uuid
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.rebuild_id


Note = Annotated[PaymentNoted | CancelRequested | TopicsRebuilt, Field(discriminator="type")]
