"""`dead-letter`: records that a service refused."""

from typing import Literal

from pydantic import AwareDatetime

from payonce.schemas.base import Event, Model


class Origin(Model):
    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class DeadLetter(Event):
    """Points at the refused record, whose bytes stay whole on their own topic, behind its own ACL."""

    type: Literal["record.refused"] = "record.refused"
    service: str
    origin: Origin
    code: str
    cause: str
    payment_id: str | None = None
    excerpt: str  # the start of the record, with account numbers masked
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.payment_id or str(self.origin)
