"""Merchants and upstream systems that send mixed traffic, keep the retry rules, and log all they are told."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from random import Random
from typing import Any

import aiohttp

from payonce.local.drill.recovery_times import Probe
from payonce.local.drill.verdict import Order, Wallet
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

_REPEATED = 0.1  # of requests: sent twice at once, to either copy
_FORCED = 0.03  # of counterparties
_FORCING = ("rejected", "rejected", "rejected_later", "callback_lost", "slow_to_answer")


class Clients:
    """Each order is a function of the seed and its number."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        urls: Sequence[str],
        producer: Producer,
        merchant_id: str,
        seed: int,
    ) -> None:
        self.orders: dict[str, Order] = {}
        self.probes: list[Probe] = []
        self.busy: set[asyncio.Task[None]] = set()
        self._http = http
        self._urls = urls
        self._producer = producer
        self._merchant_id = merchant_id
        self._dice = Random(f"traffic {seed}")

    async def send_mix(self, rate: float, seconds: float) -> None:
        """Starts `rate` payments a second, however slowly they are answered. Refunds come on top."""
        size = max(10, min(50, int(rate / 5)))
        # What a client does, how many payments that makes, and its share of them all.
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
            [(act, count, _)] = self._dice.choices(mix, weights)
            self._start(act(Random(self._dice.random()), count))
            sent += count
            await asyncio.sleep(started + sent / rate - time.monotonic())

    def send_probe(self) -> None:
        self._start(self._pay_suppliers(Random(self._dice.random()), 10))

    def hear(self, payment: Mapping[str, Any]) -> None:
        if payment["status"] in FINAL and (order := self.orders.get(payment["paymentId"])):
            order.told.add((payment["version"], payment["status"]))

    async def produce(self, records: Sequence[Outgoing]) -> None:
        while True:
            with suppress(Outage):
                await self._producer.write(records)
                return
            await asyncio.sleep(0.5)

    async def request_by_kafka(self, dice: Random, count: int, *, wrong_keys: bool = False) -> list[Json]:
        """As an upstream system would, with no library of ours."""
        wallet = dice.choice((PAYROLL, WAGES))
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
            for id_, amount_minor, account in self._payouts(dice, wallet, count)
        ]
        # With wrong keys each goes twice, so that two copies of the processor may meet it at once.
        await self.produce(
            [
                Outgoing(Topic.PAYMENT_REQUESTED, key, json.dumps(request))
                for request in requests
                for key in ((_new_id(dice), _new_id(dice)) if wrong_keys else (str(request["paymentId"]),))
            ]
        )
        for request in requests:
            self.orders[str(request["paymentId"])].accepted = True
        return requests

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            # One that raised is kept, so that whoever waits for the clients meets its error.
            if task.cancelled() or not task.exception():
                self.busy.discard(task)

        task = asyncio.create_task(work)
        self.busy.add(task)
        task.add_done_callback(forget)

    async def _pay_suppliers(self, dice: Random, count: int) -> None:
        batch = self._batch(dice, PAYROLL, count)
        self.probes.append(Probe(time.time(), [payment["paymentId"] for payment in batch["payments"]]))
        await self._send_batch(dice, batch)

    async def _pay_wages(self, dice: Random, count: int) -> None:
        await self._send_batch(dice, self._batch(dice, WAGES, count))

    async def _pay_from_petty_cash(self, dice: Random, count: int) -> None:
        await self._send_batch(dice, self._batch(dice, PETTY_CASH, count))

    async def _pay_by_kafka(self, dice: Random, count: int) -> None:
        await self.request_by_kafka(dice, count)

    async def _pay_and_cancel(self, dice: Random, count: int) -> None:
        """The cancel races the batch. One dated far ahead stays unresolved if its cancel is lost."""
        batch = self._batch(dice, dice.choice((PAYROLL, WAGES)), count)
        paths = [f"/api/PaymentBatches/{batch['batchId']}/cancel"]
        if (style := dice.random()) < 0.25:
            batch["settlementDate"] = "2999-01-01"
        elif style < 0.5:
            paths = [f"/api/Payments/{payment['paymentId']}/cancel" for payment in batch["payments"][:5]]

        async def cancel(path: str, key: str, after: float) -> None:
            await asyncio.sleep(after)
            await self._post(dice, path, {}, key)

        cancels = [cancel(path, _new_id(dice), dice.uniform(0, 0.3)) for path in paths]
        await asyncio.gather(self._send_batch(dice, batch), *cancels)

    async def _sell(self, dice: Random, _: int) -> None:
        """A collection, sometimes refunded. Either may be asked for twice, under different keys."""
        reference, amount_minor = _new_id(dice), _amount_minor(dice, "KES")
        sale = {
            "kind": "collection",
            "walletId": SHOP[0],
            "amount": _major(amount_minor),
            "currency": "KES",
            "counterparty": {"account": _account(dice, "KES")},
            "reference": reference,
        }
        taps, refunds = dice.choice((1, 1, 1, 1, 2)), dice.choice((0, 0, 0, 0, 1, 2))
        keys = [_new_id(dice) for _ in range(taps + refunds)]
        collect = (
            self._pay_one(dice, "/api/Payments", sale, key, reference, amount_minor) for key in keys[:taps]
        )
        for paid in filter(None, await asyncio.gather(*collect)):
            path = f"/api/Payments/{paid}/refund"
            await asyncio.gather(
                *(self._pay_one(dice, path, {}, key + paid, path, -amount_minor) for key in keys[taps:])
            )

    async def _pay_one(
        self, dice: Random, path: str, body: Json, key: str, intent: str, change_minor: int
    ) -> str | None:
        """The payment's id, if it is seen to succeed."""
        # Logged before it is sent, since a try that gets no answer may be carried out.
        id_ = derive_id("payment", self._merchant_id, key)
        self.orders[id_] = Order(intent, SHOP, change_minor)
        answers = await self._post(dice, path, body, key)
        for answer in answers:
            self.orders.setdefault(answer["paymentId"], Order(intent, SHOP, change_minor)).accepted = True
        if answers and (payment := await self._get(dice, f"/api/Payments/{id_}?wait=20")):
            self.hear(payment)
            return id_ if payment["status"] == "succeeded" else None
        return None

    def _payouts(self, dice: Random, wallet: Wallet, count: int) -> list[tuple[str, int, str]]:
        payouts = [
            (_new_id(dice), _amount_minor(dice, wallet[1]), _account(dice, wallet[1])) for _ in range(count)
        ]
        self.orders.update((id_, Order(id_, wallet, -amount_minor)) for id_, amount_minor, _ in payouts)
        return payouts

    def _batch(self, dice: Random, wallet: Wallet, count: int) -> Json:
        payments = [
            {
                "paymentId": id_,
                "beneficiaryName": "Acme Supplies",
                "beneficiaryAccount": account,
                "currency": wallet[1],
                "amount": _major(amount_minor),
            }
            for id_, amount_minor, account in self._payouts(dice, wallet, count)
        ]
        return {"batchId": _new_id(dice), "treasuryAccountId": wallet[0], "payments": payments}

    async def _send_batch(self, dice: Random, batch: Json) -> None:
        if not await self._post(dice, "/api/PaymentBatches", batch, batch["batchId"]):
            raise RuntimeError(f"Ingest refused batch {batch['batchId']}, which is valid")
        for payment in batch["payments"]:
            self.orders[payment["paymentId"]].accepted = True
        # One early look: an outcome that is shown and then lost would be shown about now.
        await asyncio.sleep(dice.uniform(0.2, 1.5))
        if page := await self._get(dice, f"/api/PaymentBatches/{batch['batchId']}"):
            for payment in page["payments"]:
                self.hear(payment)

    async def _post(self, dice: Random, path: str, body: Json, key: str) -> list[Json]:
        """The answers that accepted it. Each try has the same ids and key."""

        async def until_answered() -> Json | None:
            pause = 0.2
            while True:
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with self._http.post(
                        dice.choice(self._urls) + path,
                        json=body,
                        headers={"Idempotency-Key": key},
                        timeout=aiohttp.ClientTimeout(total=4),
                    ) as response:
                        if response.status < 500 and "Retry-After" not in response.headers:
                            return dict(await response.json()) if response.ok else None
                await asyncio.sleep(pause * dice.uniform(0.5, 1.5))
                pause = min(2 * pause, 2)

        tries = [until_answered() for _ in range(1 + (dice.random() < _REPEATED))]
        return [answer for answer in await asyncio.gather(*tries) if answer]

    async def _get(self, dice: Random, path: str) -> Json | None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._http.get(dice.choice(self._urls) + path) as response:
                return dict(await response.json()) if response.ok else None
        return None


def _new_id(dice: Random) -> str:
    return derive_id("drill", dice.getrandbits(128))


def _amount_minor(dice: Random, currency: str) -> int:
    return dice.randint(1, 50_00) if currency == "USD" else dice.randint(10, 5000) * 100


def _major(amount_minor: int) -> str:
    return str(Decimal(amount_minor).scaleb(-2))


def _account(dice: Random, currency: str) -> str:
    if dice.random() < _FORCED:
        forcing = FORCING_ACCOUNTS[dice.choice(_FORCING)]
        return forcing.bank_account if currency == "USD" else forcing.phone
    return f"account-{dice.randrange(10**6)}" if currency == "USD" else f"254700{dice.randrange(10**6):06}"
