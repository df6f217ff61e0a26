"""The monitor as a process, on real Kafka."""

import os
import subprocess
import sys
import time
from datetime import UTC, datetime

import httpx
import pytest

from payonce.local.folder import free_port
from payonce.local.simulators.client import Simulator
from tests.support import eventually
from tests.support.api import demo_merchant, new_id, payout
from tests.support.topics import produce, read_topic


def reply(at, **fields):
    return {
        "schemaVersion": 1,
        "type": "provider.evidence",
        "evidenceId": new_id(),
        "paymentId": new_id(),
        "provider": "increase",
        "source": "reply",
        "outcome": "succeeded",
        "latencyMs": 40,
        "at": datetime.fromtimestamp(at, UTC).isoformat(),
    } | fields


def get(url):
    try:
        return httpx.get(url, trust_env=False)
    except httpx.TransportError as error:
        raise AssertionError(error) from None


@pytest.fixture
def start_monitor(settings, tmp_path):
    started = []

    def start():
        port = free_port()
        environment = {
            "PAYONCE_KAFKA__BOOTSTRAP_SERVERS": settings.kafka.bootstrap_servers,
            "PAYONCE_KAFKA__PREFIX": settings.kafka.prefix,
            "PAYONCE_PORT": str(port),
        }
        command = [sys.executable, "-m", "payonce.cli", "run", "monitor"]
        started.append(process := subprocess.Popen(command, env=os.environ | environment, cwd=tmp_path))
        process.url = f"http://127.0.0.1:{port}"
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_two_copies_count_each_record_once_in_its_own_window_and_go_on_after_a_restart(
    settings, start_monitor, tmp_path
):
    def submits():
        records = read_topic(settings, "provider-health")
        windows = {datetime.fromisoformat(one["windowStart"]).timestamp(): one["submits"] for one in records}
        return {start: count for start, count in windows.items() if count}

    copies = [start_monitor(), start_monitor()]
    for copy in copies:
        eventually(lambda: get(f"{copy.url}/readyz").is_success)  # noqa: B023
    minute_ago = time.time() // 10 * 10 - 60
    yesterday = [reply(minute_ago - 86_400, outcome="unknown", reason="timeout") for _ in range(9)]
    malformed = [b"", b"\xff{", b"[]", reply(minute_ago, latencyMs="slow")]
    produce(settings, "provider-result", *yesterday, *malformed, *(reply(minute_ago) for _ in range(200)))
    eventually(submits, equals={minute_ago: 200})
    shown = 'payonce_provider_outage{provider="increase"} 0.0'
    eventually(lambda: sum(shown in get(f"{copy.url}/metrics").text for copy in copies), equals=1)

    for copy in copies:
        copy.terminate()
    assert [copy.wait() for copy in copies] == [0, 0]
    produce(settings, "provider-result", *(reply(minute_ago) for _ in range(50)))
    start_monitor()
    eventually(submits, equals={minute_ago: 250})
    assert not list(tmp_path.iterdir())


def test_an_outage_is_flagged_and_payments_go_on_with_the_monitor_down(make_stack):
    stack = make_stack(processes=["ingest", "processor", "ledger", "monitor"])
    merchant, payments = demo_merchant(stack), [payout() for _ in range(10)]
    with Simulator(stack.simulator_url) as simulator:
        simulator.unreachable(120)
        merchant.pay(*payments)
        eventually(lambda: read_topic(stack.settings, "provider-health", provider="increase", outage=True))
        shown = 'payonce_provider_outage{provider="increase"} 1.0'
        eventually(lambda: shown in get(f"{stack.url('monitor')}/metrics").text)

        stack.stop("monitor")
        simulator.heal()
        for payment in payments:
            merchant.wait_for(payment["paymentId"], "succeeded")
        assert len(simulator.movements()) == len(payments)
    assert not stack.crashes
