"""The simulators' own record: what they were asked, what they did, and whom they told."""

import re
from array import array
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from payonce.local.simulators.behaviours import CallName, ProviderName, Rail
from payonce.local.simulators.faults import Call
from payonce.local.simulators.journal import Journal
from payonce.schemas.base import Model

Kind = Literal["payout", "collection", "refund"]
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def payment_id_in(text: object) -> str | None:
    """The payment that an idempotency key or a callback URL names."""
    found = _UUID.search(text) if isinstance(text, str) else None
    return found[0].lower() if found else None


class Operation(Model):
    """A request that a provider took on. Once `paid`, it is a movement of money and never changes."""

    id: str  # the transfer's id, the CheckoutRequestID or the ConversationID
    provider: ProviderName
    kind: Kind
    state: Literal["pending", "paid", "failed"]
    amount_minor: int
    currency: str
    account: str
    created_at: datetime
    at: datetime
    payment_id: str | None = None
    key: str | None = None  # the idempotency key, MerchantRequestID or OriginatorConversationID
    receipt: str | None = None
    code: str | None = None  # why it failed, or will
    hold: str | None = None
    fee_minor: int = 0
    reference: str | None = None  # a push's AccountReference; the receipt that a reversal undoes
    callback_url: str | None = None
    request: dict[str, Any] | None = None  # a transfer's arguments, to tell a repeat from a clash
    planted: bool = False

    @property
    def rail(self) -> Rail:
        if self.provider == "increase":
            return "transfer"
        return "push" if self.kind == "collection" else "b2c" if self.kind == "payout" else "reversal"


class ReceivedCall(Model):
    call: CallName
    provider: ProviderName
    rail: Rail
    payment_id: str | None = None
    at: datetime
    status: int | None  # None: the line was cut
    behaviours: tuple[str, ...] = ()


class SentCallback(Model):
    payment_id: str | None = None
    at: datetime
    url: str
    body: str
    status: int | None  # None: not delivered


def _keys(operation: Operation) -> tuple[str | None, ...]:
    undone = f"reversal of {operation.reference}" if operation.kind == "refund" else None
    return operation.id, operation.key, operation.payment_id, operation.receipt, undone


class Record:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.movement_lines = array("I")
        self.transfer_lines = array("I")  # where each Increase transfer first appears
        self.pending: dict[str, Operation] = {}
        self.moved_twice: set[str] = set()
        self.counts: Counter[tuple[str, str]] = Counter()
        self.totals_minor: Counter[tuple[str, str]] = Counter()
        self.operations = Journal(folder / "operations.jsonl", Operation, _keys, self._tally)
        self.calls = Journal(folder / "calls.jsonl", ReceivedCall, lambda call: (call.payment_id,))
        self.callbacks = Journal(folder / "callbacks.jsonl", SentCallback, lambda sent: (sent.payment_id,))
        self.operations.load()
        self.calls.load()
        self.callbacks.load()

    def latest(self, key: object, *rails: Rail) -> Operation | None:
        """The present state of the operation that has this id, key or receipt."""
        found = self.operations.find(key) if isinstance(key, str) else []
        for each in reversed(found):
            if each.rail in rails and key in (each.id, each.key, each.receipt):
                return each
        return None

    def movements_of(self, payment_id: str) -> list[Operation]:
        found = self.operations.find(payment_id)
        return [each for each in found if each.state == "paid" and each.payment_id == payment_id]

    def reversals_of(self, receipt: str) -> list[Operation]:
        """Those that are paid, or are going to be."""
        latest = {each.id: each for each in self.operations.find(f"reversal of {receipt}")}
        return [each for each in latest.values() if each.kind == "refund" and each.code is None]

    def count_earlier(self, call: Call) -> int:
        return sum(each.call == call.name for each in self.calls.find(call.payment_id or ""))

    def _tally(self, line: int, operation: Operation) -> None:
        if self.pending.pop(operation.id, None) is None and operation.provider == "increase":
            self.transfer_lines.append(line)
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
