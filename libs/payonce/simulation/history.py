"""The simulators' own history: the calls that came, the money that moved and the callbacks that went."""

from array import array
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from payonce.schemas.base import Model
from payonce.simulation.calls import Call, CallName
from payonce.simulation.indexed_file import IndexedFile

OperationKind = Literal["payout", "collection", "refund"]


class Operation(Model):
    """A payment that a provider accepted. Once it is `paid`, it is a movement of money and never changes."""

    id: str  # the provider reference
    provider: str
    kind: OperationKind
    state: Literal["pending", "paid", "failed"]
    amount_minor: int
    currency: str
    account: str
    created_at: datetime
    at: datetime
    payment_id: str | None = None
    key: str | None = None  # a second id that it can be found by, such as an idempotency key
    receipt: str | None = None
    code: str | None = None  # why it failed, or why it will fail
    hold: str | None = None  # why it stays pending until it is released
    fee_minor: int = 0
    reference: str | None = None  # a collection's text for the customer, or the receipt that a refund undoes
    callback_url: str | None = None
    request: dict[str, Any] | None = None  # anything else from the request that the simulator needs later
    planted: bool = False


class ReceivedCall(Model):
    call: CallName
    provider: str
    rail: str
    payment_id: str | None = None
    at: datetime
    status: int | None  # None if the connection was cut
    behaviours: tuple[str, ...] = ()


class SentCallback(Model):
    payment_id: str | None = None
    at: datetime
    url: str
    body: str
    status: int | None  # None if it was not delivered


def _keys(operation: Operation) -> tuple[str | None, ...]:
    refunded = f"refund of {operation.reference}" if operation.kind == "refund" else None
    return operation.id, operation.key, operation.payment_id, operation.receipt, refunded


class History:
    """`operations` gains a line each time that an operation changes. The last line is its present state."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.movement_lines = array("I")
        # For each provider, the line on which each of its operations first appears.
        self.first_lines: dict[str, array[int]] = defaultdict(lambda: array("I"))
        self.pending: dict[str, Operation] = {}
        self.moved_twice: set[str] = set()
        self.counts: Counter[tuple[str, str]] = Counter()  # by currency and kind
        self.totals_minor: Counter[tuple[str, str]] = Counter()
        self.operations = IndexedFile(folder / "operations.jsonl", Operation, _keys, self._count)
        self.calls = IndexedFile(folder / "calls.jsonl", ReceivedCall, lambda call: (call.payment_id,))
        self.callbacks = IndexedFile(folder / "callbacks.jsonl", SentCallback, lambda one: (one.payment_id,))
        self.operations.load()
        self.calls.load()
        self.callbacks.load()

    def latest(self, provider: str, key: object, *kinds: OperationKind) -> Operation | None:
        """Returns the present state of the operation that has this id, key or receipt."""
        found = self.operations.find(key) if isinstance(key, str) else []
        for each in reversed(found):
            if each.provider == provider and each.kind in kinds and key in (each.id, each.key, each.receipt):
                return each
        return None

    def movements_of(self, payment_id: str) -> list[Operation]:
        found = self.operations.find(payment_id)
        return [each for each in found if each.state == "paid" and each.payment_id == payment_id]

    def refunds_of(self, receipt: str) -> list[Operation]:
        """Returns the refunds that are paid or are going to be paid."""
        latest = {each.id: each for each in self.operations.find(f"refund of {receipt}")}
        return [each for each in latest.values() if each.kind == "refund" and each.code is None]

    def count_earlier(self, call: Call) -> int:
        """Counts the earlier calls that had this call's name and were about the same payment."""
        return sum(each.call == call.name for each in self.calls.find(call.payment_id or ""))

    def _count(self, line: int, operation: Operation) -> None:
        if self.pending.pop(operation.id, None) is None:
            self.first_lines[operation.provider].append(line)
        if operation.state == "pending":
            self.pending[operation.id] = operation
        elif operation.state == "paid":
            self.movement_lines.append(line)
            self.counts[operation.currency, operation.kind] += 1
            self.totals_minor[operation.currency, operation.kind] += operation.amount_minor
            payment_id = operation.payment_id
            if (
                payment_id
                and len(self.operations.candidates(payment_id)) > 1
                and len(self.movements_of(payment_id)) > 1
            ):
                self.moved_twice.add(payment_id)
