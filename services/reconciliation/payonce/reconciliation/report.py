"""What a reconciliation found."""

from datetime import datetime

from payonce.files.spreadsheet import csv_file
from payonce.schemas.base import Model
from payonce.schemas.money import from_minor

MOST_DIFFERENCES = 10_000
MOST_OWN_MOVES = 10_000


class Difference(Model):
    kind: str
    payment_id: str | None = None
    amount_minor: int | None = None
    currency: str | None = None
    reference: str | None = None  # a receipt, a transfer's id, a journal or a record's origin
    detail: str


class OwnMove(Model):
    """A statement's row that moved our own money. It is neither a payment nor a difference."""

    kind: str  # transfer, deposit or withdrawal
    reference: str  # its receipt
    at: datetime
    paid_in: bool
    amount_minor: int
    currency: str
    detail: str


class Coverage(Model):
    """Whether a connector's list or statement was compared, and how much of it."""

    provider: str  # the connector's name
    compared: bool
    lines: int = 0
    note: str


class Applied(Model):
    evidence: int
    proposals: int
    fees_booked: int
    fees_already_booked: int


class LastRun(Model):
    finished_at: datetime
    differences: int


class Report(Model):
    started_at: datetime
    finished_at: datetime
    since: datetime | None
    until: datetime | None
    payments: int
    journals: int
    records: int
    in_flight: int
    difference_count: int
    counts: dict[str, int]  # by kind
    differences: list[Difference]  # up to MOST_DIFFERENCES, with some of every kind
    providers: list[Coverage]
    own_move_count: int = 0
    own_moves: list[OwnMove] = []  # noqa: RUF012  # up to MOST_OWN_MOVES
    applied: Applied | None = None

    @property
    def clean(self) -> bool:
        return not self.difference_count

    @property
    def left_out(self) -> list[str]:
        """The connectors that were not compared with their provider's own record."""
        return [one.provider for one in self.providers if not one.compared]

    def to_csv(self) -> str:
        rows = [
            (one.kind, one.payment_id, _amount(one), one.currency, one.reference, one.detail)
            for one in self.differences
        ]
        heading = ("kind", "paymentId", "amount", "currency", "reference", "detail")
        return csv_file(heading, rows)


def _amount(difference: Difference) -> object:
    if difference.amount_minor is None or difference.currency is None:
        return None
    try:
        return from_minor(difference.amount_minor, difference.currency)
    except ValueError:  # a record may name a currency that does not exist
        return f"{difference.amount_minor} minor units"
