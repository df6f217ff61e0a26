"""Reads and sends one named batch through the merchant API."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from payonce.cli.send.connectors import OfferedConnector
from payonce.cli.send.plan import EarlierPayment, Payout, PlannedRow, batch_id_of, fingerprint, plan
from payonce.client.http import Client, Refused, path
from payonce.runtime.chunks import in_chunks
from payonce.runtime.errors import Fatal
from payonce.schemas.money import from_minor

# The command does not wait for a payment with one of these statuses. It has ended, or it needs a person or
# a later day.
NOT_AWAITED = ("succeeded", "failed", "cancelled", "scheduled", "escalated")

_PAYMENTS_IN_A_REQUEST = 100
_PAYOUTS_IN_A_SEARCH = 2000
_PAGE_SIZE = 1000


@dataclass(frozen=True)
class BatchPlan:
    steps: list[PlannedRow]
    size: int  # how many payments the batch already has
    doubts: dict[str, str]  # the questions for the user, by the id of the payment, file or batch

    @property
    def to_send(self) -> list[PlannedRow]:
        return [step for step in self.steps if step.sends]


@dataclass(frozen=True)
class PayingWallet:
    pool: str
    available_minor: int


class BatchClient:
    def __init__(self, ingest: Client, name: str, wallet_id: str, settlement_date: date | None) -> None:
        merchant = ingest.get("/api/Merchant")
        self.name = name
        self.id = batch_id_of(merchant["merchantId"], name)
        self.wallet_id = wallet_id
        self.settlement_date = settlement_date
        self.payout_currencies: Collection[str] = merchant["payoutLimitsMinor"].keys()
        self._offered = merchant.get("payoutConnectors")
        self._ingest = ingest
        self._path = path("/api/PaymentBatches/{}", self.id)

    def offered_connectors(self) -> list[OfferedConnector]:
        if self._offered is None:
            raise Fatal(
                "The server did not list its connectors. Its database is away, or it runs an older release."
            )
        return [OfferedConnector.model_validate(one) for one in self._offered]

    def read_wallet(self, currency: str) -> PayingWallet:
        wallet = self._ingest.get(path("/api/Wallets/{}", self.wallet_id), currency=currency)
        if wallet["status"] == "closed":
            raise Fatal(f"The {currency} wallet {self.wallet_id} is closed. An operator can open it again.")
        return PayingWallet(wallet["pool"], wallet["availableMinor"])

    def make_plan(self, payouts: Sequence[Payout], retry_failed: bool) -> BatchPlan:
        # We ask this first. If a file is not listed as unfinished, the later reads see all of its payments.
        unfinished = self._ingest.get("/api/PaymentFiles/unfinished")["items"]
        payments = self.payments()
        steps = plan(self.id, payouts, payments, retry_failed=retry_failed)
        doubts = {step.payment_id: step.doubt for step in steps if step.doubt}
        if to_send := [step.payout for step in steps if step.sends]:
            doubts |= self._doubts_about_unfinished(
                unfinished, fingerprint(payouts)
            ) | self._doubts_about_lookalikes(to_send)
        return BatchPlan(steps, len(payments), doubts)

    def announce(self, payouts: Sequence[Payout], plan: BatchPlan) -> None:
        file = {"batchId": self.id, "name": self.name, "fingerprint": fingerprint(payouts)}
        self._ingest.post("/api/PaymentFiles", file | {"expected": plan.size + len(plan.to_send)})

    def send(
        self, steps: Sequence[PlannedRow], connectors: Mapping[str, str], sent: Callable[[int], None]
    ) -> None:
        """`connectors` has the connector to name in each currency. The server chooses for the others."""
        batch = {
            "batchId": self.id,
            "treasuryAccountId": self.wallet_id,
            "settlementDate": self.settlement_date,
        }
        for chunk in in_chunks(steps, _PAYMENTS_IN_A_REQUEST):
            payments = [_request_body(step, connectors.get(step.payout.currency)) for step in chunk]
            self._ingest.post("/api/PaymentBatches", batch | {"payments": payments})
            sent(len(chunk))

    def watch(self, size: int, patience_seconds: float, show: Callable[[Mapping[str, int]], None]) -> None:
        """Returns when the batch has `size` payments and none is awaited, or nothing changed for too long."""
        last, changed_at = None, time.monotonic()
        while True:
            counts = self._counts()
            if counts != last:
                last, changed_at = counts, time.monotonic()
                show(counts)
            done = sum(counts.get(status, 0) for status in NOT_AWAITED) >= max(size, sum(counts.values()))
            if done or time.monotonic() - changed_at >= patience_seconds:
                return
            time.sleep(min(0.2 + size / 20_000, 5))  # the server counts the whole batch each time

    def payments(self) -> dict[str, EarlierPayment]:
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

    def _doubts_about_unfinished(
        self, unfinished: Sequence[Mapping[str, Any]], own_fingerprint: str
    ) -> dict[str, str]:
        """Payments that are not admitted yet cannot be compared with this file's rows.

        That is safe only if both the file and the batch name are the same, because the ids are then the same.
        """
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

    def _doubts_about_lookalikes(self, payouts: Sequence[Payout]) -> dict[str, str]:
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
            # We compare with the smaller of the two, because this file may be a part of the earlier one,
            # or the earlier run may have been interrupted.
            if id != self.id and 2 * matches[id] >= min(len(payouts), batch["size"])
        }


def _minute(moment: str) -> str:
    return f"{moment[:10]} {moment[11:16]} UTC"


def _request_body(step: PlannedRow, connector: str | None) -> dict[str, object]:
    payout = step.payout
    return {
        "paymentId": step.payment_id,
        "beneficiaryName": payout.name,
        "beneficiaryAccount": payout.account,
        "routingNumber": payout.routing_number,
        "currency": payout.currency,
        # We pass text, because pydantic ignores a Ctrl-C that comes while it writes a Decimal.
        "amount": str(from_minor(payout.amount_minor, payout.currency)),
        "description": payout.description,
        "reference": payout.reference,
        "connector": connector,
    }


def _payment(view: Mapping[str, Any]) -> EarlierPayment:
    party = view["counterparty"]
    return EarlierPayment(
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
