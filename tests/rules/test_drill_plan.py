import pytest

from payonce.local.drill.plan import KINDS, LEASE_SECONDS, MISBEHAVIOUR, SERVICES, plan
from payonce.local.drill.recovery_times import AppliedFault, TimedBatch, by_kind, recoveries
from payonce.local.drill.verdict import Movement
from payonce.local.simulators.behaviours import BEHAVIOURS


def test_a_seed_repeats_its_plan_and_no_other_does():
    assert plan(7, 60) == plan(7, 60) != plan(8, 60)


@pytest.mark.parametrize("seconds", [10, 60, 600])
@pytest.mark.parametrize(("brokers", "absent"), [(1, "leader_loss"), (3, "broker_kill")])
def test_every_plan_has_every_fault(seconds, brokers, absent):
    for seed in range(10):
        faults = plan(seed, seconds, brokers)
        assert {fault.kind for fault in faults} == set(KINDS) - {absent}
        assert {fault.target for fault in faults if fault.kind == MISBEHAVIOUR} == set(BEHAVIOURS)
        assert all(0 <= fault.at < seconds for fault in faults)
        assert all(fault.seconds > LEASE_SECONDS for fault in faults if fault.kind == "sigstop")


def test_one_kind_alone_goes_round_the_services():
    faults = plan(1, 60, only=["rolling_restart"])
    assert sorted((one.kind, one.target) for one in faults) == [
        ("rolling_restart", s) for s in sorted(SERVICES)
    ]


def test_recovery_lasts_until_nearly_all_of_a_later_batch_is_paid():
    ids = [str(number) for number in range(20)]
    # A batch from before the fault proves nothing, nor do the partitions that never stopped.
    batches = [TimedBatch(9, ["early"]), TimedBatch(11, ids)]
    times = [11.5] * 15 + [17] * 4 + [40]
    movements = [
        Movement("early", -1, 10.5),
        *(Movement(id_, -1, at) for id_, at in zip(ids, times, strict=True)),
    ]
    faults = [
        AppliedFault("sigkill", 10, 10),
        AppliedFault("wrong_keys", 12, 12),
        AppliedFault("sigkill", 50, 50),
    ]
    assert [(one.seconds, one.alone) for one in recoveries(faults, batches, movements)] == [
        (7, True),
        (None, True),
    ]

    overlapping = recoveries([faults[0], AppliedFault("read_only", 8, 11)], batches, movements)
    assert by_kind(overlapping) == [
        {"kind": "sigkill", "faults": 1, "median": 7, "longest": 7, "alone": None},
        {"kind": "read_only", "faults": 1, "median": 6, "longest": 6, "alone": None},
    ]
