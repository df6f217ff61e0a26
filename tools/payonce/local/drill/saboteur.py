"""Carries out a plan's faults, and undoes each when its time is up."""

import asyncio
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from random import Random
from signal import SIGCONT, SIGSTOP
from typing import Any, cast

import psycopg
from confluent_kafka import Message

from payonce.local.drill.clients import Clients
from payonce.local.drill.lines import State
from payonce.local.drill.plan import BAD_RECORDS, LEASE_SECONDS, MISBEHAVIOUR, Fault
from payonce.local.drill.recovery_times import Strike
from payonce.local.drill.rig import Rig
from payonce.local.postgres import Postgres
from payonce.local.simulators.behaviours import BEHAVIOURS
from payonce.local.simulators.client import Simulator
from payonce.runtime.admin import Admin, ask
from payonce.runtime.errors import Outage
from payonce.runtime.producer import Outgoing
from payonce.runtime.reader import replay
from payonce.schemas.topics import Topic

_CONSUMED = (
    Topic.PAYMENT_REQUESTED,
    Topic.PROVIDER_RESULT,
    Topic.PAYMENT_STATUS,
    Topic.LEDGER_RESULT,
    Topic.NEEDS_RECOVERY,
)
_MALFORMED = (
    b"",
    b"\xff\xfe\x00",
    b"null",
    b'{"schemaVersion": 1, "type": "payment.requested", "paymentId": ',
    b'{"schemaVersion": 1, "type": "payment.requested", "paymentId": "\\u0000", "amountMinor": 1e400}',
    b"[" * 5000,
)
_STRETCH = 2000  # offsets of a partition
_MOST_COPIES = 300


class Saboteur:
    def __init__(
        self, rig: Rig, simulator: Simulator, clients: Clients, seed: int, report: Callable[[str], None]
    ) -> None:
        self.strikes: list[Strike] = []
        self._stack = rig.stack
        self._lines = rig.lines
        self._simulator = simulator
        self._clients = clients
        self._seed = seed
        self._report = report
        self._admin = Admin(rig.stack.settings.kafka)
        self._victims: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def carry_out(self, plan: Sequence[Fault]) -> None:
        """Returns once every fault is undone, except the simulators' behaviours."""
        await asyncio.gather(*map(self._strike, plan))

    async def _strike(self, fault: Fault) -> None:
        await asyncio.sleep(fault.at)
        dice = Random(f"{self._seed} {fault}")
        if fault.kind == MISBEHAVIOUR:
            await asyncio.to_thread(self._misbehave, fault.target, dice)
            return
        # Faults overlap, but two with one victim take turns: a dead server cannot be made read-only.
        async with self._victims[_victim(fault)]:
            self._report(f"{fault.at:6.1f} s  {fault.kind} {fault.target}".rstrip())
            began = time.time()
            if fault.kind in BAD_RECORDS:
                await self._clients.produce(await self._bad_records(fault.kind, dice))
                self.strikes.append(Strike(fault.kind, began, time.time()))
                return

            # In one thread, so that Ctrl-C cannot leave a store down while another fault waits for it.
            def disrupt_and_mend() -> None:
                killed = self._disrupt(fault)
                self.strikes.append(Strike(fault.kind, began, time.time()))
                self._stack.start(*killed)

            await asyncio.to_thread(disrupt_and_mend)

    def _disrupt(self, fault: Fault) -> list[str]:
        """Returns what is left to start again."""
        stack, wait = self._stack, partial(time.sleep, fault.seconds)
        match fault.kind:
            case "sigkill" | "postgres_kill" | "broker_kill" | "leader_loss":
                name = fault.target or ("postgres" if fault.kind == "postgres_kill" else self._leader())
                stack.kill(name)
                wait()
                return [name]
            case "sigstop":
                stack.signal(fault.target, SIGSTOP)
                wait()
                stack.signal(fault.target, SIGCONT)
            case "rolling_restart":
                for name in stack.copies[fault.target]:
                    stack.restart(name)
            case "read_only":
                self._set_read_only("on")
                wait()
                self._set_read_only("off")
            case "failover":
                replica = self._postgres.start_replica()
                replica.lag()
                wait()
                self._postgres.promote(replica)
            case "provider_down":
                self._simulator.unreachable(fault.seconds)
                wait()
            case _:
                destination, _, state = fault.kind.partition("_")
                for line in self._lines[destination]:
                    line.set(cast(State, state))
                wait()
                for line in self._lines[destination]:
                    line.set("up")
        return []

    @property
    def _postgres(self) -> Postgres:
        return cast(Postgres, self._stack.postgres)

    def _set_read_only(self, value: str) -> None:
        with psycopg.connect(self._postgres.superuser_url, autocommit=True) as connection:
            connection.execute(f"alter system set default_transaction_read_only = {value}")
            connection.execute("select pg_reload_conf()")

    def _leader(self) -> str:
        """The broker that leads `ledger-result`, whose one partition every payout passes through."""
        topic = self._admin.client.list_topics(timeout=60).topics[Topic.LEDGER_RESULT]
        leader = topic.partitions[0].leader
        return f"kafka-{leader}" if leader > 1 else "kafka"

    def _misbehave(self, name: str, dice: Random) -> None:
        """Arms the behaviour for a few calls of each provider, so that the busier cannot use it all up."""
        behaviour = BEHAVIOURS[name]
        # Each of these stops a whole provider, or ends the token under every call in flight.
        sweeping = behaviour.sets.get("instead") not in (None, "nothing") and behaviour.calls[-1] != "query"
        scope: dict[str, Any] = {"times": 1 if sweeping or name.startswith("token") else 6}
        if behaviour.seconds:
            scope["seconds"] = dice.uniform(0.5, LEASE_SECONDS + 2)
        for provider in behaviour.providers:
            # A callback matters most to a call whose reply was lost, and so some lose both.
            if name == "cut_after_acting":
                self._simulator.fault(name, "callback_missing", provider=provider, times=3)
            for call in {"submit", "query"}.intersection(behaviour.calls):
                seed = dice.getrandbits(32)
                self._simulator.fault(name, provider=provider, call=call, probability=0.3, seed=seed, **scope)

    async def _bad_records(self, kind: str, dice: Random) -> list[Outgoing]:
        if kind == "malformed_records":
            return [Outgoing(topic, dice.randbytes(4), value) for topic in _CONSUMED for value in _MALFORMED]
        if kind == "duplicate_records":
            return [record for topic in _CONSUMED for record in await self._old_records(topic, dice)]
        requests = await self._clients.request_by_kafka(dice, 20, wrong_keys=kind == "wrong_keys")
        if kind == "wrong_keys":
            evidence = await self._old_records(Topic.PROVIDER_RESULT, dice)
            return [record._replace(key=dice.randbytes(4)) for record in evidence]
        return [
            Outgoing(Topic.PAYMENT_REQUESTED, one["paymentId"], json.dumps(one | {"amountMinor": 999_900}))
            for one in requests
        ]

    async def _old_records(self, topic: Topic, dice: Random) -> list[Outgoing]:
        """A stretch of each partition, thinned and shuffled, so that they come late and out of order."""
        while True:
            with suppress(Outage):
                ends = await ask(lambda: self._admin.ends(topic))
                start = {at: dice.randint(0, max(0, end - _STRETCH)) for at, end in ends.items()}
                end = {at: min(ends[at], start[at] + _STRETCH) for at in ends}
                async with aclosing(replay(self._stack.settings.kafka, topic, start, end)) as batches:
                    found = [message async for batch in batches for message in batch.messages]
                records = [Outgoing(topic, one.key() or b"", one.value() or b"") for one in found]
                dice.shuffle(records)
                return records[:_MOST_COPIES] + _stale_requests_for_funds(found)[:_MOST_COPIES]
            await asyncio.sleep(1)


def _stale_requests_for_funds(messages: Sequence[Message]) -> list[Outgoing]:
    """The repeats that would cost most: each would set funds aside for a payment that has ended unpaid."""
    snapshots = [(one.key() or b"", one.value() or b"") for one in messages]
    unpaid = {key for key, value in snapshots if re.search(rb'"status":"(failed|cancelled)"', value)}
    return [
        Outgoing(Topic.PAYMENT_STATUS, key, value)
        for key, value in snapshots
        if key in unpaid and b'"status":"funding"' in value
    ]


def _victim(fault: Fault) -> str:
    if fault.kind in ("postgres_kill", "read_only", "failover"):
        return "postgres"
    if fault.kind.endswith(("_cut", "_stall")):
        return f"line to {fault.kind.partition('_')[0]}"
    return fault.target.partition("-")[0] or fault.kind
