import json

import pytest

from payonce.local.drill.drill_stack import DrillStack
from payonce.local.drill.plan import KINDS, MISBEHAVIOUR, SERVICES, PlannedFault
from payonce.local.drill.run import exercise
from payonce.local.simulators.client import Simulator
from tests.support import eventually
from tests.support.api import demo_merchant, payonce, payout, recovery_client
from tests.support.topics import read_topic


@pytest.mark.timeout(400)
def test_a_drill_with_every_fault_does_no_damage(needs_local_stores):
    run = payonce("drill", "--seed=1", "--minutes=0.6", "--rate=80", "--json")
    assert run.returncode == 0, run.stdout + run.stderr
    result = json.loads(run.stdout)
    assert list(result["counts"].values()) == [0] * 5
    assert result["crashes"] == []
    assert result["payments"] > 2800
    assert result["paid"] > 2000
    assert set(result["faults"]) == set(KINDS) - {"leader_loss"}
    assert result["faults"][MISBEHAVIOUR] > 20
    assert all(recovery["seconds"] for recovery in result["recoveries"])


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--brokers=2", "1 or 3"), ("--minutes=nan", "--minutes"), ("--only=flood", "no fault called flood")],
)
def test_a_drill_that_cannot_be_run_is_refused(option, cause):
    run = payonce("drill", option)
    assert run.returncode == 2
    assert cause in run.stderr


@pytest.fixture(scope="module")
def restarted(open_stack):
    """A stack whose every service has had a rolling restart under the drill's traffic, and the result."""
    # Long enough that a busy machine times no call out, and is still asking once ingest is back.
    timings = {
        "PAYONCE_PROVIDER_TIMEOUT_SECONDS": "7",
        "PAYONCE_LEASE_SECONDS": "8",
        "PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[1,1,1,3,10]",
    }
    with open_stack(processes=SERVICES, copies=2, environment=timings) as stack:
        restarts = [
            PlannedFault(1 + place, "rolling_restart", service) for place, service in enumerate(SERVICES)
        ]
        yield stack, exercise(DrillStack(stack), restarts, seed=1, seconds=8, rate=60, report=print)


def once_unknown(stack):
    snapshots = read_topic(stack.settings, "payment-status")
    return {one["paymentId"] for one in snapshots if "unknown" in (one["status"], one["step"].get("outcome"))}


def test_a_rolling_restart_under_load_creates_no_case(restarted):
    stack, result = restarted
    assert result.passed, result.damage
    assert result.faults == {"rolling_restart": 4}
    assert result.paid_under_faults > 0
    assert read_topic(stack.settings, "escalated") == []
    assert read_topic(stack.settings, "payment-status", reason="lease_expired") == []


def test_after_a_sigkill_only_the_calls_in_flight_become_unknown(restarted):
    stack, _ = restarted
    merchant, earlier = demo_merchant(stack), once_unknown(stack)
    payments = [payout(currency="KES", amount="100", beneficiaryAccount="254700000123") for _ in range(24)]
    ids = [payment["paymentId"] for payment in payments]
    in_flight, waiting = ids[:4], ids[4:]
    with Simulator(stack.simulator_url) as simulator, recovery_client(stack) as recovery:
        for id_ in in_flight:
            simulator.fault("hang_after_acting", "callback_missing", payment_id=id_)
        merchant.pay(*payments[:4])
        eventually(lambda: all(simulator.calls(id_) for id_ in in_flight))
        recovery.post("/api/Providers/mpesa/pause").raise_for_status()
        merchant.pay(*payments[4:])
        for id_ in waiting:
            merchant.wait_for(id_, "ready")

        for name in stack.copies["processor"]:
            stack.kill(name)
        stack.start("processor")
        recovery.post("/api/Providers/mpesa/resume").raise_for_status()

        for id_ in ids:
            merchant.wait_for(id_, "succeeded")
        assert [len(simulator.calls(id_, "submit")) for id_ in ids] == [1] * len(ids)
    assert once_unknown(stack) - earlier == set(in_flight)
