"""Plays merchants and upstream systems. They send payments, retry correctly, and log every answer."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from random import Random
from typing import Any

import aiohttp

from payonce.local.drill.recovery_times import TimedBatch
from payonce.local.drill.verdict import SentPayment, Wallet
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.runtime.errors import Outage
from payonce.runtime.producer import Outgoing, Producer
from payonce.schemas.ids import derive_id
from payonce.schemas.payments import FINAL
from payonce.schemas.topics import Topic

Json = dict[str, Any]

PAYROLL, WAGES, SHOP, PETTY_CASH = ("payroll", "USD"), ("payroll", "KES"), ("shop", "KES"), ("petty", "USD")
# Petty cash runs out early, so that the ledger refuses some payments. The shop starts with nothing.
DEPOSITS_MINOR = {PAYROLL: 10**11, WAGES: 10**12, SHOP: 0, PETTY_CASH: 500_00}

_REPEATED = 0.1  # the share of requests that are sent twice at once
_FORCED = 0.03  # the share of payments that go to a forcing account
_FORCING = ("rejected", "rejected", "rejected_later", "callback_lost", "slow_to_answer")


class Clients:
    """The same seed gives the same payments in the same order."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        urls: Sequence[str],
        producer: Producer,
        merchant_id: str,
        seed: int,
    ) -> None:
        self.orders: dict[str, SentPayment] = {}
        self.timed_batches: list[TimedBatch] = []
        self.busy: set[asyncio.Task[None]] = set()
        self._http = http
        self._urls = urls
        self._producer = producer
        self._merchant_id = merchant_id
        self._chance = Random(f"traffic {seed}")

    async def send_mix(self, rate: float, seconds: float) -> None:
        """Starts `rate` payments a second, however slowly they are answered. Refunds are extra."""
        size = max(10, min(50, int(rate / 5)))
        # Each row is an action, the number of payments that it makes, and its share of all payments.
        mix: list[tuple[Callable[[Random, int], Coroutine[Any, Any, None]], int, float]] = [
            (self._pay_suppliers, size, 0.55),
            (self._pay_wages, size, 0.2),
            (self._pay_from_petty_cash, size, 0.03),
            (self._pay_and_cancel, size, 0.06),
            (self._pay_by_kafka, size, 0.13),
            (self._sell, 1, 0.03),
        ]
        weights = [share / count for _, count, share in mix]
        started, sent = time.monotonic(), 0
        while sent < rate * seconds:
            [(act, count, _)] = self._chance.choices(mix, weights)
            self._start(act(Random(self._chance.random()), count))
            sent += count
            await asyncio.sleep(started + sent / rate - time.monotonic())

    def send_timed_batch(self) -> None:
        self._start(self._pay_suppliers(Random(self._chance.random()), 10))

    def hear(self, payment: Mapping[str, Any]) -> None:
        """Logs a final status that a client was shown."""
        if payment["status"] in FINAL and (sent := self.orders.get(payment["paymentId"])):
            sent.statuses_seen.add((payment["version"], payment["status"]))

    async def produce(self, records: Sequence[Outgoing]) -> None:
        while True:
            with suppress(Outage):
                await self._producer.write(records)
                return
            await asyncio.sleep(0.5)

    async def request_by_kafka(self, chance: Random, count: int, *, wrong_keys: bool = False) -> list[Json]:
        """Writes the requests by hand, as an upstream system would, without Payonce's own models."""
        wallet = chance.choice((PAYROLL, WAGES))
        requests = [
            {
                "schemaVersion": 1,
                "type": "payment.requested",
                "paymentId": id_,
                "merchantId": self._merchant_id,
                "walletId": wallet[0],
                "kind": "payout",
                "amountMinor": amount_minor,
                "currency": wallet[1],
                "counterparty": {"account": account, "name": "Zawadi Mfano"},
            }
            for id_, amount_minor, account in self._payouts(chance, wallet, count)
        ]
        # With wrong keys, each request goes twice, so that two processors may get it at the same time.
        await self.produce(
            [
                Outgoing(Topic.PAYMENT_REQUESTED, key, json.dumps(request))
                for request in requests
                for key in (
                    (_new_id(chance), _new_id(chance)) if wrong_keys else (str(request["paymentId"]),)
                )
            ]
        )
        for request in requests:
            self.orders[str(request["paymentId"])].accepted = True
        return requests

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            # A task that raised is kept, so that the drill sees its error when it waits for the clients.
            if task.cancelled() or not task.exception():
                self.busy.discard(task)

        task = asyncio.create_task(work)
        self.busy.add(task)
        task.add_done_callback(forget)

    async def _pay_suppliers(self, chance: Random, count: int) -> None:
        batch = self._batch(chance, PAYROLL, count)
        self.timed_batches.append(
            TimedBatch(time.time(), [payment["paymentId"] for payment in batch["payments"]])
        )
        await self._send_batch(chance, batch)

    async def _pay_wages(self, chance: Random, count: int) -> None:
        await self._send_batch(chance, self._batch(chance, WAGES, count))

    async def _pay_from_petty_cash(self, chance: Random, count: int) -> None:
        await self._send_batch(chance, self._batch(chance, PETTY_CASH, count))

    async def _pay_by_kafka(self, chance: Random, count: int) -> None:
        await self.request_by_kafka(chance, count)

    async def _pay_and_cancel(self, chance: Random, count: int) -> None:
        """Sends a batch and its cancel together. A batch dated far ahead never ends without its cancel."""
        batch = self._batch(chance, chance.choice((PAYROLL, WAGES)), count)
        paths = [f"/api/PaymentBatches/{batch['batchId']}/cancel"]
        if (style := chance.random()) < 0.25:
            batch["settlementDate"] = "2999-01-01"
        elif style < 0.5:
            paths = [f"/api/Payments/{payment['paymentId']}/cancel" for payment in batch["payments"][:5]]

        async def cancel(path: str, key: str, after: float) -> None:
            await asyncio.sleep(after)
            await self._post(chance, path, {}, key)

        cancels = [cancel(path, _new_id(chance), chance.uniform(0, 0.3)) for path in paths]
        await asyncio.gather(self._send_batch(chance, batch), *cancels)

    async def _sell(self, chance: Random, _: int) -> None:
        """Collects, and sometimes refunds. Either may be asked for twice, under different keys."""
        reference, amount_minor = _new_id(chance), _amount_minor(chance, "KES")
        sale = {
            "kind": "collection",
            "walletId": SHOP[0],
            "amount": _major(amount_minor),
            "currency": "KES",
            "counterparty": {"account": _account(chance, "KES")},
            "reference": reference,
        }
        collections, refunds = chance.choice((1, 1, 1, 1, 2)), chance.choice((0, 0, 0, 0, 1, 2))
        keys = [_new_id(chance) for _ in range(collections + refunds)]
        collect = (
            self._pay_one(chance, "/api/Payments", sale, key, reference, amount_minor)
            for key in keys[:collections]
        )
        for paid in filter(None, await asyncio.gather(*collect)):
            path = f"/api/Payments/{paid}/refund"
            await asyncio.gather(
                *(
                    self._pay_one(chance, path, {}, key + paid, path, -amount_minor)
                    for key in keys[collections:]
                )
            )

    async def _pay_one(
        self, chance: Random, path: str, body: Json, key: str, intent: str, change_minor: int
    ) -> str | None:
        """Returns the payment's id if the client sees it succeed."""
        # It is logged before it is sent, because Payonce may carry out a request that gets no answer.
        id_ = derive_id("payment", self._merchant_id, key)
        self.orders[id_] = SentPayment(intent, SHOP, change_minor)
        answers = await self._post(chance, path, body, key)
        for answer in answers:
            self.orders.setdefault(
                answer["paymentId"], SentPayment(intent, SHOP, change_minor)
            ).accepted = True
        if answers and (payment := await self._get(chance, f"/api/Payments/{id_}?wait=20")):
            self.hear(payment)
            return id_ if payment["status"] == "succeeded" else None
        return None

    def _payouts(self, chance: Random, wallet: Wallet, count: int) -> list[tuple[str, int, str]]:
        payouts = [
            (_new_id(chance), _amount_minor(chance, wallet[1]), _account(chance, wallet[1]))
            for _ in range(count)
        ]
        self.orders.update((id_, SentPayment(id_, wallet, -amount_minor)) for id_, amount_minor, _ in payouts)
        return payouts

    def _batch(self, chance: Random, wallet: Wallet, count: int) -> Json:
        payments = [
            {
                "paymentId": id_,
                "beneficiaryName": "Acme Supplies",
                "beneficiaryAccount": account,
                "currency": wallet[1],
                "amount": _major(amount_minor),
            }
            for id_, amount_minor, account in self._payouts(chance, wallet, count)
        ]
        return {"batchId": _new_id(chance), "treasuryAccountId": wallet[0], "payments": payments}

    async def _send_batch(self, chance: Random, batch: Json) -> None:
        if not await self._post(chance, "/api/PaymentBatches", batch, batch["batchId"]):
            raise RuntimeError(f"Ingest refused batch {batch['batchId']}, which is valid")
        for payment in batch["payments"]:
            self.orders[payment["paymentId"]].accepted = True
        # Look once, soon. If Payonce shows an outcome that a fault then erases, it would show it about now.
        await asyncio.sleep(chance.uniform(0.2, 1.5))
        if page := await self._get(chance, f"/api/PaymentBatches/{batch['batchId']}"):
            for payment in page["payments"]:
                self.hear(payment)

    async def _post(self, chance: Random, path: str, body: Json, key: str) -> list[Json]:
        """Retries with the same ids and key until it is answered. Returns the answers that accepted it."""

        async def until_answered() -> Json | None:
            pause = 0.2
            while True:
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with self._http.post(
                        chance.choice(self._urls) + path,
                        json=body,
                        headers={"Idempotency-Key": key},
                        timeout=aiohttp.ClientTimeout(total=4),
                    ) as response:
                        if response.status < 500 and "Retry-After" not in response.headers:
                            return dict(await response.json()) if response.ok else None
                await asyncio.sleep(pause * chance.uniform(0.5, 1.5))
                pause = min(2 * pause, 2)

        tries = [until_answered() for _ in range(1 + (chance.random() < _REPEATED))]
        return [answer for answer in await asyncio.gather(*tries) if answer]

    async def _get(self, chance: Random, path: str) -> Json | None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._http.get(chance.choice(self._urls) + path) as response:
                return dict(await response.json()) if response.ok else None
        return None


def _new_id(chance: Random) -> str:
    return derive_id("drill", chance.getrandbits(128))


def _amount_minor(chance: Random, currency: str) -> int:
    return chance.randint(1, 50_00) if currency == "USD" else chance.randint(10, 5000) * 100


def _major(amount_minor: int) -> str:
    return str(Decimal(amount_minor).scaleb(-2))


def _account(chance: Random, currency: str) -> str:
    if chance.random() < _FORCED:
        forcing = FORCING_ACCOUNTS[chance.choice(_FORCING)]
        return forcing.bank_account if currency == "USD" else forcing.phone
    return (
        f"account-{chance.randrange(10**6)}" if currency == "USD" else f"254700{chance.randrange(10**6):06}"
    )
