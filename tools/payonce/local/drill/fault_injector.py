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
from payonce.local.drill.drill_stack import DrillStack
from payonce.local.drill.plan import BAD_RECORDS, LEASE_SECONDS, MISBEHAVIOUR, PlannedFault
from payonce.local.drill.proxies import State
from payonce.local.drill.recovery_times import AppliedFault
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
_RECORDS_READ = 2000  # how many records of each partition are read, to choose the repeats from
_MOST_COPIES = 300


class FaultInjector:
    def __init__(
        self,
        drill_stack: DrillStack,
        simulator: Simulator,
        clients: Clients,
        seed: int,
        report: Callable[[str], None],
    ) -> None:
        self.applied: list[AppliedFault] = []
        self._stack = drill_stack.stack
        self._proxies = drill_stack.proxies
        self._simulator = simulator
        self._clients = clients
        self._seed = seed
        self._report = report
        self._admin = Admin(drill_stack.stack.settings.kafka)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def carry_out(self, plan: Sequence[PlannedFault]) -> None:
        """Returns once every fault is undone, except the simulators' behaviours."""
        await asyncio.gather(*map(self._apply, plan))

    async def _apply(self, fault: PlannedFault) -> None:
        await asyncio.sleep(fault.at)
        chance = Random(f"{self._seed} {fault}")
        if fault.kind == MISBEHAVIOUR:
            await asyncio.to_thread(self._misbehave, fault.target, chance)
            return
        # Faults overlap, but two with one target take turns. A dead server cannot be made read-only.
        async with self._locks[_broken_part(fault)]:
            self._report(f"{fault.at:6.1f} s  {fault.kind} {fault.target}".rstrip())
            began = time.time()
            if fault.kind in BAD_RECORDS:
                await self._clients.produce(await self._bad_records(fault.kind, chance))
                self.applied.append(AppliedFault(fault.kind, began, time.time()))
                return

            # One thread does both, so that Ctrl-C cannot leave a store down while another fault waits for it.
            def disrupt_and_restart() -> None:
                killed = self._disrupt(fault)
                self.applied.append(AppliedFault(fault.kind, began, time.time()))
                self._stack.start(*killed)

            await asyncio.to_thread(disrupt_and_restart)

    def _disrupt(self, fault: PlannedFault) -> list[str]:
        """Returns the names of the processes that must be started again."""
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
                for proxy in self._proxies[destination]:
                    proxy.set(cast(State, state))
                wait()
                for proxy in self._proxies[destination]:
                    proxy.set("up")
        return []

    @property
    def _postgres(self) -> Postgres:
        return cast(Postgres, self._stack.postgres)

    def _set_read_only(self, value: str) -> None:
        with psycopg.connect(self._postgres.superuser_url, autocommit=True) as connection:
            connection.execute(f"alter system set default_transaction_read_only = {value}")
            connection.execute("select pg_reload_conf()")

    def _leader(self) -> str:
        """Returns the broker that leads `ledger-result`. Every payout passes through its one partition."""
        topic = self._admin.client.list_topics(timeout=60).topics[Topic.LEDGER_RESULT]
        leader = topic.partitions[0].leader
        return f"kafka-{leader}" if leader > 1 else "kafka"

    def _misbehave(self, name: str, chance: Random) -> None:
        """Arms the behaviour for each provider separately, so that the busier one cannot use it all up."""
        behaviour = BEHAVIOURS[name]
        # A refusal can pause the whole connector, or end the token of every call in flight. Arm it once.
        is_refusal = behaviour.sets.get("instead") not in (None, "nothing") and behaviour.calls[-1] != "query"
        scope: dict[str, Any] = {"times": 1 if is_refusal or name.startswith("token") else 6}
        if behaviour.seconds:
            scope["seconds"] = chance.uniform(0.5, LEASE_SECONDS + 2)
        for provider in behaviour.providers:
            # A callback matters most when the reply was lost, so some payments lose both.
            if name == "cut_after_acting":
                self._simulator.fault(name, "callback_missing", provider=provider, times=3)
            for call in {"submit", "query"}.intersection(behaviour.calls):
                seed = chance.getrandbits(32)
                self._simulator.fault(name, provider=provider, call=call, probability=0.3, seed=seed, **scope)

    async def _bad_records(self, kind: str, chance: Random) -> list[Outgoing]:
        if kind == "malformed_records":
            return [
                Outgoing(topic, chance.randbytes(4), value) for topic in _CONSUMED for value in _MALFORMED
            ]
        if kind == "duplicate_records":
            return [record for topic in _CONSUMED for record in await self._old_records(topic, chance)]
        requests = await self._clients.request_by_kafka(chance, 20, wrong_keys=kind == "wrong_keys")
        if kind == "wrong_keys":
            evidence = await self._old_records(Topic.PROVIDER_RESULT, chance)
            return [record._replace(key=chance.randbytes(4)) for record in evidence]
        return [
            Outgoing(Topic.PAYMENT_REQUESTED, one["paymentId"], json.dumps(one | {"amountMinor": 999_900}))
            for one in requests
        ]

    async def _old_records(self, topic: Topic, chance: Random) -> list[Outgoing]:
        """Returns a shuffled sample of each partition's old records, to be written again out of order."""
        while True:
            with suppress(Outage):
                ends = await ask(lambda: self._admin.ends(topic))
                start = {at: chance.randint(0, max(0, end - _RECORDS_READ)) for at, end in ends.items()}
                end = {at: min(ends[at], start[at] + _RECORDS_READ) for at in ends}
                async with aclosing(replay(self._stack.settings.kafka, topic, start, end)) as batches:
                    found = [message async for batch in batches for message in batch.messages]
                records = [Outgoing(topic, one.key() or b"", one.value() or b"") for one in found]
                chance.shuffle(records)
                return records[:_MOST_COPIES] + _stale_requests_for_funds(found)[:_MOST_COPIES]
            await asyncio.sleep(1)


def _stale_requests_for_funds(messages: Sequence[Message]) -> list[Outgoing]:
    """Returns the most harmful repeats. Each would set funds aside for a payment that ended unpaid."""
    snapshots = [(one.key() or b"", one.value() or b"") for one in messages]
    unpaid = {key for key, value in snapshots if re.search(rb'"status":"(failed|cancelled)"', value)}
    return [
        Outgoing(Topic.PAYMENT_STATUS, key, value)
        for key, value in snapshots
        if key in unpaid and b'"status":"funding"' in value
    ]


def _broken_part(fault: PlannedFault) -> str:
    """Names the server, proxy or service that the fault breaks."""
    if fault.kind in ("postgres_kill", "read_only", "failover"):
        return "postgres"
    if fault.kind.endswith(("_cut", "_stall")):
        return f"proxy to {fault.kind.partition('_')[0]}"
    return fault.target.partition("-")[0] or fault.kind
