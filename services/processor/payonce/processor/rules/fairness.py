"""How a connector's calls are divided among merchants, and grouped into submissions."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from payonce.schemas.payments import Payment


def equal_shares(places: int, merchant_count: int) -> list[int]:
    """How many payments each merchant may have claimed. The first merchants get any remainder."""
    share, remainder = divmod(places, merchant_count)
    return [share + (index < remainder) for index in range(merchant_count)]


def in_turns(payments: Iterable[Payment], merchants: Sequence[str]) -> list[Payment]:
    """Orders them so that every merchant's first payment comes before any merchant's second."""
    queues: dict[str, list[Payment]] = {merchant: [] for merchant in merchants}
    for payment in payments:
        queues[payment.merchant_id].append(payment)
    return [payment for payment in chain.from_iterable(zip_longest(*queues.values())) if payment is not None]


class Submissions:
    """Puts payments of one kind and currency together, up to the most that the provider takes at once."""

    def __init__(self, most_in_one: int) -> None:
        self.all: list[list[Payment]] = []
        self._most_in_one = most_in_one
        self._unfilled: dict[tuple[str, str], list[Payment]] = {}

    def has_room_for(self, payment: Payment) -> bool:
        """Whether it can join a submission that is already begun, and so needs no call of its own."""
        return (payment.kind, payment.currency) in self._unfilled

    def add(self, payment: Payment) -> None:
        key = (payment.kind, payment.currency)
        submission = self._unfilled.pop(key, [])
        if not submission:
            self.all.append(submission)
        submission.append(payment)
        if len(submission) < self._most_in_one:
            self._unfilled[key] = submission
