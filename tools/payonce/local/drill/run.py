"""Runs one drill: it sends payments, injects faults, heals the stack and counts the damage."""

import asyncio
import itertools
import shutil
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import aiohttp

from payonce.client.http import Client
from payonce.local.drill.clients import DEPOSITS_MINOR, Clients
from payonce.local.drill.drill_stack import DrillStack, open_drill_stack
from payonce.local.drill.facts import gather_facts
from payonce.local.drill.fault_injector import FaultInjector
from payonce.local.drill.idle import wait_until_idle
from payonce.local.drill.plan import MISBEHAVIOUR, PlannedFault, plan
from payonce.local.drill.recovery_times import RecoveryTime, recoveries
from payonce.local.drill.verdict import Damage, judge
from payonce.local.seed import fund_wallet
from payonce.local.simulators.client import Simulator
from payonce.local.stack import Stack
from payonce.runtime.producer import Producer
from payonce.schemas.base import Model

Report = Callable[[str], None]

_LATENCY_SECONDS = 0.1  # so that some calls are in flight whenever a fault begins


class Result(Model):
    seed: int
    payments: int
    statuses: dict[str, int]
    paid: int
    paid_under_faults: int  # the rest were paid once everything had healed
    faults: dict[str, int]  # by kind; a behaviour of the simulators counts only if it applied to a call
    counts: dict[str, int]
    damage: Damage
    needed_a_person: int
    cases: dict[str, int]  # by reason
    misled_by_provider: int
    recoveries: list[RecoveryTime]
    came_to_rest: bool
    crashes: list[str]  # processes that ended by themselves
    logs: str | None = None

    @property
    def passed(self) -> bool:
        return self.came_to_rest and not any(self.counts.values())


def drill(
    seed: int,
    *,
    seconds: float,
    rate: float,
    brokers: int = 1,
    only: Sequence[str] = (),
    report: Report = lambda line: None,
) -> Result:
    """Runs the drill on a throwaway stack. The logs are kept if it fails or a process crashes."""
    with open_drill_stack(brokers, report) as drill_stack:
        result = exercise(drill_stack, plan(seed, seconds, brokers, only), seed, seconds, rate, report)
        if result.passed and not result.crashes:
            return result
        kept = tempfile.mkdtemp(prefix=f"payonce-drill-{seed}-")
        shutil.copytree(drill_stack.stack.folder.path / "logs", kept, dirs_exist_ok=True)
        return result.model_copy(update={"logs": kept})


def exercise(
    drill_stack: DrillStack,
    faults: Sequence[PlannedFault],
    seed: int,
    seconds: float,
    rate: float,
    report: Report,
) -> Result:
    """Runs the drill on a stack that has made no payment yet."""
    stack = drill_stack.stack
    # This also opens the shop's empty wallet. A collection into a wallet that is not open is refused.
    with Client(stack.ledger_url, stack.operator_keys[0], patience_seconds=60) as ledger:
        for (wallet_id, currency), amount_minor in DEPOSITS_MINOR.items():
            fund_wallet(ledger, stack.merchant_id, wallet_id, currency, Decimal(amount_minor) / 100)

    async def run() -> Result:
        # Each fault that is under way blocks a thread.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        async with (
            aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {stack.merchant_key}"},
                connector=aiohttp.TCPConnector(limit=500),
                timeout=aiohttp.ClientTimeout(total=25),
            ) as http,
            Producer(stack.settings.kafka) as producer,
        ):
            urls = [stack.url(name) for name in stack.copies["ingest"]]
            clients = Clients(http, urls, producer, stack.merchant_id, seed)
            injector = FaultInjector(drill_stack, simulator, clients, seed, report)
            resuming = asyncio.create_task(_resume_connectors(stack, http))
            report(f"Sending {rate * seconds:,.0f} payments over {seconds:g} s.")
            await _send_under_faults(clients, asyncio.create_task(injector.carry_out(faults)), rate, seconds)

            report("Healing.")
            healed_at = time.time()
            behaviours = {fault["behaviour"] for fault in simulator.faults() if fault["struck"]}
            simulator.heal()
            came_to_rest = await wait_until_idle(stack, simulator, clients, report)
            for task in (resuming, *clients.busy):
                if task.done():
                    task.result()
                task.cancel()

            report("Judging.")
            facts = await gather_facts(stack, simulator, clients)
        damage = judge(facts)
        return Result(
            seed=seed,
            payments=sum(sent.accepted for sent in facts.orders.values()),
            statuses=Counter(facts.statuses.values()),
            paid=len(facts.movements),
            paid_under_faults=sum(movement.at < healed_at for movement in facts.movements),
            faults=Counter(fault.kind for fault in injector.applied)
            + Counter({MISBEHAVIOUR: len(behaviours)}),
            counts=damage.counts,
            damage=damage,
            needed_a_person=len(facts.open_cases),
            cases=dict(Counter(facts.open_cases.values()).most_common()),
            misled_by_provider=len(facts.never_retracted),
            recoveries=recoveries(injector.applied, clients.timed_batches, facts.movements),
            came_to_rest=came_to_rest,
            crashes=[name for name, _ in stack.crashes],
        )

    with Simulator(stack.simulator_url) as simulator:
        simulator.configure(latency_seconds=_LATENCY_SECONDS)
        return asyncio.run(run())


async def _send_under_faults(
    clients: Clients, injecting: asyncio.Task[None], rate: float, seconds: float
) -> None:
    await clients.send_mix(rate, seconds)
    # A fault that outlasts the traffic still needs a batch after it, to show when payments flow again.
    while not injecting.done():
        await asyncio.wait([injecting], timeout=0.5)
        clients.send_timed_batch()
    await injecting


async def _resume_connectors(stack: Stack, http: aiohttp.ClientSession) -> None:
    """Plays the operator on call, who resumes connectors but decides no case.

    Without this, an empty float would pause payouts for a minute, which is the rest of the drill.
    A refused password would stop them for good.
    """
    for name in itertools.cycle(stack.copies["recovery"]):
        await asyncio.sleep(0.5)
        url = f"{stack.url(name)}/api/Providers"
        headers = {"Authorization": f"Bearer {stack.operator_keys[0]}"}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(2), http.get(url, headers=headers, raise_for_status=True) as response:
                for state in (await response.json())["items"]:
                    if state["condition"] in ("paused", "stopped"):
                        key = {"Idempotency-Key": str(uuid.uuid4())}
                        (
                            await http.post(f"{url}/{state['provider']}/resume", headers=headers | key)
                        ).release()
