"""A named batch, through the merchant API."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from payonce.cli.send.plan import Payment, Payout, Step, batch_id_of, fingerprint, plan
from payonce.client.http import Client, Refused, path
from payonce.providers.registry import all_connectors
from payonce.runtime.chunks import in_chunks
from payonce.schemas.money import from_minor

# Nothing more happens to these without a person or a new day, so nobody waits for them.
AT_REST = ("succeeded", "failed", "cancelled", "scheduled", "escalated")

_PAYMENTS_IN_A_REQUEST = 100
_PAYOUTS_IN_A_SEARCH = 2000
_PAGE_SIZE = 1000


@dataclass(frozen=True)
class Survey:
    steps: list[Step]
    size: int  # the payments that the batch already has
    doubts: dict[str, str]  # by what each is about

    @property
    def to_send(self) -> list[Step]:
        return [step for step in self.steps if step.sends]


class Batch:
    def __init__(self, ingest: Client, name: str, wallet_id: str, settlement_date: date | None) -> None:
        merchant = ingest.get("/api/Merchant")
        self.name = name
        self.id = batch_id_of(merchant["merchantId"], name)
        self.wallet_id = wallet_id
        self.settlement_date = settlement_date
        limits = merchant["payoutLimitsMinor"]
        self.offers = {
            currency: connector
            for connector in all_connectors().values()
            for currency in connector.limits
            if currency in limits
        }
        self._ingest = ingest
        self._path = path("/api/PaymentBatches/{}", self.id)

    def available_minor(self, currency: str) -> int:
        wallet = self._ingest.get(path("/api/Wallets/{}", self.wallet_id), currency=currency)
        return int(wallet["availableMinor"])

    def survey(self, payouts: Sequence[Payout], retry_failed: bool) -> Survey:
        # Asked first: once a file counts as finished, the reads below are sure to see all of it.
        unfinished = self._ingest.get("/api/PaymentFiles/unfinished")["items"]
        payments = self.payments()
        steps = plan(self.id, payouts, payments, retry_failed=retry_failed)
        doubts = {step.payment_id: step.doubt for step in steps if step.doubt}
        if to_send := [step.payout for step in steps if step.sends]:
            doubts |= self._unseen(unfinished, fingerprint(payouts)) | self._lookalikes(to_send)
        return Survey(steps, len(payments), doubts)

    def announce(self, payouts: Sequence[Payout], survey: Survey) -> None:
        file = {"batchId": self.id, "name": self.name, "fingerprint": fingerprint(payouts)}
        self._ingest.post("/api/PaymentFiles", file | {"expected": survey.size + len(survey.to_send)})

    def send(self, steps: Sequence[Step], sent: Callable[[int], None]) -> None:
        batch = {
            "batchId": self.id,
            "treasuryAccountId": self.wallet_id,
            "settlementDate": self.settlement_date,
        }
        for chunk in in_chunks(steps, _PAYMENTS_IN_A_REQUEST):
            self._ingest.post("/api/PaymentBatches", batch | {"payments": [_order(step) for step in chunk]})
            sent(len(chunk))

    def watch(self, size: int, patience_seconds: float, show: Callable[[Mapping[str, int]], None]) -> None:
        """Until `size` payments are at rest and no other is moving, or nothing has changed for too long."""
        last, changed_at = None, time.monotonic()
        while True:
            counts = self._counts()
            if counts != last:
                last, changed_at = counts, time.monotonic()
                show(counts)
            done = sum(counts.get(status, 0) for status in AT_REST) >= max(size, sum(counts.values()))
            if done or time.monotonic() - changed_at >= patience_seconds:
                return
            time.sleep(min(0.2 + size / 20_000, 5))  # each look counts the whole batch

    def payments(self) -> dict[str, Payment]:
        if not self._counts():
            return {}
        views = self._ingest.items(self._path, under="payments", limit=_PAGE_SIZE)
        return {view["paymentId"]: _payment(view) for view in views}

    def _counts(self) -> dict[str, int]:
        try:
            return dict(self._ingest.get(self._path, limit=1)["counts"])
        except Refused as refusal:
            if refusal.code != "batch_not_found":
                raise
            return {}

    def _unseen(self, unfinished: Sequence[Mapping[str, Any]], own_fingerprint: str) -> dict[str, str]:
        """Payments on their way cannot be compared, and only the same file and name would get their ids."""
        doubts = {}
        for file in unfinished:
            same_batch, same_file = file["batchId"] == self.id, file["fingerprint"] == own_fingerprint
            if same_batch != same_file:
                what = "This file" if same_file else "A different file"
                doubts[file["fingerprint"] + file["batchId"]] = (
                    f"{what} was being sent as batch {file['name']!r} at {_minute(file['startedAt'])}, "
                    "and some of its rows may still be on their way. Finish that run first."
                )
        return doubts

    def _lookalikes(self, payouts: Sequence[Payout]) -> dict[str, str]:
        matches: Counter[str] = Counter()
        batches = {}
        for chunk in in_chunks(payouts, _PAYOUTS_IN_A_SEARCH):
            asked = [
                {"account": one.account, "currency": one.currency, "amountMinor": one.amount_minor}
                for one in chunk
            ]
            for batch in self._ingest.post("/api/PaymentFiles/lookalikes", {"payouts": asked})["items"]:
                matches[batch["batchId"]] += batch["matches"]
                batches[batch["batchId"]] = batch
        return {
            id: f"This looks like batch {batch['name'] or id!r} of {_minute(batch['sentAt'])}, which paid "
            f"the same amount to the same account for {matches[id]:,} of these {len(payouts):,} rows. "
            "To carry on with that batch, use its name."
            for id, batch in batches.items()
            # Half of the smaller, since the file may be an extract, or the batch may have been interrupted.
            if id != self.id and 2 * matches[id] >= min(len(payouts), batch["size"])
        }


def _minute(moment: str) -> str:
    return f"{moment[:10]} {moment[11:16]} UTC"


def _order(step: Step) -> dict[str, object]:
    payout = step.payout
    return {
        "paymentId": step.payment_id,
        "beneficiaryName": payout.name,
        "beneficiaryAccount": payout.account,
        "routingNumber": payout.routing_number,
        "currency": payout.currency,
        # As text, since pydantic's writer swallows a Ctrl-C that comes while it spells a Decimal.
        "amount": str(from_minor(payout.amount_minor, payout.currency)),
        "description": payout.description,
        "reference": payout.reference,
    }


def _payment(view: Mapping[str, Any]) -> Payment:
    party = view["counterparty"]
    return Payment(
        payment_id=view["paymentId"],
        status=view["status"],
        reason=view["reason"],
        currency=view["currency"],
        amount_minor=view["amountMinor"],
        account=party["account"],
        routing_number=party["routingNumber"],
        name=party["name"],
        description=view["description"],
        reference=view["reference"],
    )
