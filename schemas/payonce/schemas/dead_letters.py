"""Records on `dead-letter`. Each one reports a record that a service refused."""

from typing import Literal

from pydantic import AwareDatetime

from payonce.schemas.base import Event, Model
from payonce.schemas.masking import mask_numbers

# A Kafka header. `payonce dead-letters --resend` adds it to the record that it sends again, so that the
# processor judges the record again and does not simply repeat its refusal.
RESENT = "payonce-resent"


class Origin(Model):
    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class DeadLetter(Event):
    """Says where a refused record is. The whole record stays only on its own topic, under its own ACL."""

    type: Literal["record.refused"] = "record.refused"
    service: str
    origin: Origin
    code: str
    cause: str
    payment_id: str | None = None
    merchant_id: str | None = None
    excerpt: str  # the start of the record, with account numbers masked
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.payment_id or str(self.origin)


def excerpt_of(record: bytes) -> str:
    """Do not change this function. Stored dead letters are matched to their records by its result."""
    return mask_numbers(record[:1000].decode(errors="replace"))
