"""Collects what the verdict needs from the simulators, the topics and the public APIs."""

import asyncio
import json
import re
from collections.abc import Mapping
from contextlib import aclosing
from datetime import datetime

from payonce.client.http import Client
from payonce.local.drill.clients import DEPOSITS_MINOR, Clients
from payonce.local.drill.verdict import Balance, Facts, Movement, ReportedDifference
from payonce.local.environment import applied
from payonce.local.simulators.behaviours import BEHAVIOURS
from payonce.local.simulators.client import Json, Simulator
from payonce.local.stack import Stack
from payonce.providers.registry import all_connectors
from payonce.reconciliation import Report, read_statements, reconcile
from payonce.runtime.admin import Admin, ask
from payonce.runtime.errors import Fatal
from payonce.runtime.reader import replay
from payonce.schemas.topics import Topic

_OUTCOME = re.compile(rb'"status":"(?:succeeded|failed|cancelled)"')
_SUCCESS = re.compile(r'"ResultCode": ?"?0\b')


async def gather_facts(stack: Stack, simulator: Simulator, clients: Clients) -> Facts:
    moved, (statuses, open_cases, balances), report = await asyncio.gather(
        asyncio.to_thread(simulator.movements),
        asyncio.to_thread(_ask_payonce, stack, clients),
        _reconcile(stack, simulator),
    )
    await _record_published_outcomes(stack, clients)
    lies = await asyncio.to_thread(_false_failures, simulator, {one["paymentId"]: one for one in moved})
    # A statement's line does not always name its payment, but the simulators know.
    by_receipt = {one["receipt"]: one["paymentId"] for one in moved if one["receipt"]}
    return Facts(
        orders=clients.orders,
        deposits_minor=DEPOSITS_MINOR,
        movements=[
            Movement(
                one["paymentId"] or one["id"],
                one["amountMinor"] if one["kind"] == "collection" else -one["amountMinor"],
                datetime.fromisoformat(one["at"]).timestamp(),
            )
            for one in moved
        ],
        lied_about=set(lies),
        never_retracted={id_ for id_, retracted in lies.items() if not retracted},
        statuses=statuses,
        open_cases=open_cases,
        balances=balances,
        differences=[
            ReportedDifference(one.kind, by_receipt.get(one.reference or "", one.payment_id))
            for one in report.differences
        ],
    )


def _ask_payonce(
    stack: Stack, clients: Clients
) -> tuple[dict[str, str], dict[str, str], dict[tuple[str, str], Balance]]:
    statuses = {}
    with Client(stack.ingest_url, stack.merchant_key, patience_seconds=60) as ingest:
        for payment in ingest.items("/api/Payments", limit=1000):
            clients.hear(payment)
            statuses[payment["paymentId"]] = payment["status"]
        balances = {
            (one["walletId"], one["currency"]): Balance(
                one["postedMinor"] - one["owedMinor"], one["pendingMinor"]
            )
            for one in ingest.items("/api/Wallets")
        }
    with Client(stack.recovery_url, stack.operator_keys[0], patience_seconds=60) as recovery:
        open_cases = {
            case["paymentId"]: case["reason"] for case in recovery.items("/api/Cases", status="open")
        }
    return statuses, open_cases, balances


async def _record_published_outcomes(stack: Stack, clients: Clients) -> None:
    """Other systems and webhooks read `payment-status`, so an outcome on it counts as told to a client."""
    kafka = stack.settings.kafka
    ends = await ask(lambda: Admin(kafka).ends(Topic.PAYMENT_STATUS))
    async with aclosing(replay(kafka, Topic.PAYMENT_STATUS, {}, ends)) as batches:
        async for batch in batches:
            for message in batch.messages:
                if _OUTCOME.search(value := message.value() or b""):
                    clients.hear(json.loads(value))


def _false_failures(simulator: Simulator, moved: Mapping[str, Json]) -> dict[str, bool]:
    """Finds the payments that a simulator falsely reported as failed.

    For each, it says whether ingest later acknowledged a callback that told the truth.
    """
    lies = {}
    for call in simulator.stream("calls"):
        behaviours, id_ = [BEHAVIOURS[name] for name in call["behaviours"]], call["paymentId"]
        if id_ in moved and not all(behaviour.honest for behaviour in behaviours):
            lies[id_] = not any("callback_wrong" in behaviour.sets for behaviour in behaviours) and any(
                sent["status"] == 200
                and sent["url"] == moved[id_]["callbackUrl"]
                and _SUCCESS.search(sent["body"])
                for sent in simulator.callbacks(id_)
            )
    return lies


async def _reconcile(stack: Stack, simulator: Simulator) -> Report:
    content = await asyncio.to_thread(simulator.statement)
    with applied(stack.environment):
        statements = read_statements(content, "statement.csv", all_connectors())
        report = await reconcile(stack.settings, statements=statements)
    if left_out := [one for one in report.providers if not one.compared]:
        raise Fatal(f"Reconciliation could not compare {left_out[0].provider}: {left_out[0].note}")
    return report
