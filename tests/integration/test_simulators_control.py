"""Faults strike only their scope, and the record outlives the process."""

from contextlib import suppress
from pathlib import Path

import httpx
import phonenumbers
import pytest

from payonce.local.simulators.behaviours import BEHAVIOURS, FORCING_ACCOUNTS
from payonce.simulation.callbacks import is_loopback
from tests.support import eventually
from tests.support.simulated import new_id, simulated


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with simulated(tmp_path_factory.mktemp("control")) as sim:
        yield sim


@pytest.fixture
def sim(running):
    yield running
    running.control.heal()


def statuses(sim, payment):
    return [call["status"] for call in sim.control.calls(payment)]


@pytest.mark.parametrize("submit", ["transfer", "push", "payout"])
@pytest.mark.parametrize(("behaviour", "movements"), [("cut_before_acting", 0), ("cut_after_acting", 1)])
def test_a_cut_line_is_a_reset_and_combines_with_a_lost_callback(sim, submit, behaviour, movements):
    sim.control.fault(behaviour, "callback_missing", payment_id=(payment := new_id()))
    with pytest.raises(httpx.ReadError):
        getattr(sim, submit)(payment)
    assert (len(sim.moved(payment)), sim.received(payment), statuses(sim, payment)) == (movements, [], [None])


@pytest.mark.parametrize(
    ("behaviour", "seconds", "moved"),
    [
        ("hang_before_acting", 60, []),
        ("hang_after_acting", 60, [12550]),
        ("delay_before_acting", 1.5, [12550]),
    ],
)
def test_a_caller_that_gives_up_does_not_stop_the_bank(sim, monkeypatch, behaviour, seconds, moved):
    sim.control.fault(behaviour, payment_id=(payment := new_id()), seconds=seconds)
    monkeypatch.setattr(sim.http, "timeout", 0.05)
    with pytest.raises(httpx.ReadTimeout):
        sim.transfer(payment)
    eventually(lambda: sim.control.calls(payment))
    assert sim.moved(payment) == moved


def test_a_fault_strikes_its_scope_and_nothing_else(sim):
    mine, theirs = new_id(), new_id()
    sim.control.fault("rate_limit", payment_id=mine.upper(), skip=1, times=2)
    sim.control.fault("refuse", account="account-002")
    [everything] = sim.control.fault("quota", provider="mpesa")
    assert [sim.transfer(each).status_code for each in (mine, theirs) * 4] == [
        200,
        200,
        429,
        200,
        429,
        200,
        200,
        200,
    ]
    assert sim.transfer(new_id(), external_account_id="account-002").status_code == 400
    assert sim.push(new_id()).status_code == 500
    sim.control.clear(everything)
    assert sim.push(new_id()).status_code == 200
    assert {each["behaviour"]: each["struck"] for each in sim.control.faults()} == {
        "rate_limit": 2,
        "refuse": 1,
    }


def test_one_seed_strikes_the_same_calls(sim):
    def run(seed):
        sim.control.fault("rate_limit", payment_id=(payment := new_id()), probability=0.5, seed=seed)
        return [sim.transfer(payment).status_code for _ in range(8)]

    assert run(7) == run(7) != run(8)


@pytest.mark.parametrize(
    ("behaviour", "options", "words"),
    [
        ("cut", {}, "cut_after_acting"),
        ("delay", {"paymnt_id": "x"}, "paymntId"),
        ("firewall", {"provider": "increase"}, "increase has no firewall"),
        ("reject", {"call": "query"}, "cannot strike a query"),
        ("refuse", {"seconds": 1}, "takes no seconds"),
    ],
)
def test_a_fault_that_could_never_strike_is_refused(sim, behaviour, options, words):
    with pytest.raises(ValueError, match=words):
        sim.control.fault(behaviour, **options)


def test_every_behaviour_strikes_on_each_of_its_rails_and_heals(sim):
    def reversal(payment):
        return sim.reverse(payment, sim.control.plant(provider="mpesa", amount_minor=45000)["receipt"])

    rails = {
        "transfer": (sim.transfer, lambda _, reply: sim.increase("GET", "/" + reply.json()["id"])),
        "push": (sim.push, lambda _, reply: sim.push_query(reply)),
        "b2c": (sim.payout, lambda payment, _: sim.status(payment, OriginalConversationID=payment)),
        "reversal": (
            reversal,
            lambda payment, reply: sim.status(
                payment, OriginalConversationID=reply.json()["OriginatorConversationID"]
            ),
        ),
    }
    for behaviour in BEHAVIOURS.values():
        for submit, query in (rails[rail.name] for rail in behaviour.rails):
            sim.control.fault(
                behaviour.name, payment_id=(payment := new_id()), seconds=behaviour.seconds and 0
            )
            with suppress(httpx.ReadError):
                reply = submit(payment)
                if behaviour.calls[0] == "query":
                    query(payment, reply)
            assert sim.control.calls(payment)[-1]["behaviours"] == [behaviour.name]
            if behaviour.name == "token_revoked":
                assert sim.push(new_id()).status_code == 404
                sim.sign_in()
    sim.control.heal()
    sim.rest()
    summary = sim.control.summary()
    assert (summary["pending"], summary["held"], summary["movedTwice"]) == (0, 0, [])


def test_a_held_callback_waits_for_its_own_release(sim):
    mine, theirs = new_id(), new_id()
    for payment in (mine, theirs):
        sim.control.fault("callback_held", payment_id=payment)
        sim.push(payment)
    assert (sim.moved(mine), sim.received(mine)) == ([45000], [])
    assert sim.control.release(mine) == 1
    assert (len(sim.received(mine)), len(sim.received(theirs))) == (1, 0)


def test_an_outage_refuses_connections_and_ends_by_itself(sim):
    sim.transfer(payment := new_id())  # leaves a connection open
    sim.control.unreachable(60)
    assert sim.moved(payment) == [12550]
    with pytest.raises(httpx.ConnectError):
        sim.transfer(payment)
    sim.control.unreachable(0.05)

    def is_back():
        with suppress(httpx.ConnectError):
            return sim.http.get("/readyz").is_success

    eventually(is_back)
    assert statuses(sim, payment) == [200]


def test_the_demos_four_customers(sim):
    def story(name):
        with suppress(httpx.ReadError):
            sim.push(payment := new_id(), FORCING_ACCOUNTS[name].phone)
        return statuses(sim, payment), len(sim.received(payment)), sim.moved(payment)

    assert story("pays") == ([200], 1, [45000])
    assert story("callback_lost") == ([200], 0, [45000])
    assert story("reply_lost") == ([None], 1, [45000])
    assert story("both_lost") == ([None], 0, [45000])


def test_a_forcing_account_counts_each_payments_calls_apart(sim):
    account = FORCING_ACCOUNTS["throttled_twice"].bank_account
    for payment in (new_id(), new_id()):
        assert [sim.transfer(payment, external_account_id=account).status_code for _ in range(3)] == [
            429,
            429,
            200,
        ]


def test_the_manual_lists_every_behaviour_switch_and_forcing_account(sim):
    manual = (Path(__file__).parents[2] / "docs/simulators.md").read_text()
    for behaviour in BEHAVIOURS.values():
        assert f"| `{behaviour.name}` | {behaviour.does} |" in manual
    switches = sim.control.configure()
    assert {"latencySeconds", "tokenSeconds", "replayShowsFirstStatus"} <= set(switches)
    for name in switches:
        assert f"| `{name}` |" in manual
    for account in FORCING_ACCOUNTS.values():
        assert phonenumbers.is_valid_number(phonenumbers.parse(account.phone, "KE"))
        assert f"| {account.number:02} | `{account.name}` |" in manual


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("http://127.0.0.1:8080/a", True),
        ("http://localhost/a", True),
        ("http://[::1]/a", True),
        ("https://shop.example/a", False),
        ("http://127.0.0.1@shop.example/a", False),
        ("http://127.0.0.1.example/a", False),
        ("http://192.0.2.1/a", False),
    ],
)
def test_only_this_machine_is_called_back(url, allowed):
    assert is_loopback(url) is allowed


def test_planted_movements_show_in_the_providers_records(sim):
    sim.transfer(payment := new_id())
    twin = sim.control.plant(copy_of=payment, amount_minor=999)
    stranger = sim.control.plant(provider="mpesa", amount_minor=77700, reference="NOBODY")
    assert sim.increase("GET").json()["data"][0]["id"] == twin["id"]
    assert sim.moved(payment) == [12550, 999]
    assert payment in sim.control.summary()["movedTwice"]
    assert f"{stranger['receipt']}," in sim.control.statement("newer").decode()
    with pytest.raises(ValueError, match="No money has moved"):
        sim.control.plant(copy_of=new_id())


def test_a_killed_simulator_keeps_its_record_keys_and_pending_payments(tmp_path):
    paid, held, slow = new_id(), new_id(), new_id()
    till = {"TransactionType": "CustomerBuyGoodsOnline", "PartyB": "5550001"}
    with simulated(tmp_path, PAYONCE_MPESA__TILL_NUMBER="5550001") as sim:
        first = sim.transfer(paid).json()
        sim.control.fault("stay_pending", payment_id=held)
        sim.control.fault("complete_later", payment_id=slow, seconds=600)
        sim.payout(held)
        accepted = sim.push(slow, **till)
    with (tmp_path / "operations.jsonl").open("a") as record:
        record.write('{"id":"half a li')

    with simulated(tmp_path) as sim:
        assert sim.transfer(paid).json() == first
        assert (sim.moved(paid), sim.moved(held), sim.moved(slow)) == ([12550], [], [45000])
        assert sim.push_query(accepted).json()["ResultCode"] == "0"
        sim.control.release()
        sim.rest()
        assert sim.control.summary()["totals"] == {
            "USD": {"payout": {"count": 1, "amountMinor": 12550}},
            "KES": {
                "collection": {"count": 1, "amountMinor": 45000},
                "payout": {"count": 1, "amountMinor": 120000},
            },
        }
        assert statuses(sim, paid) == [200, 200]
        page = sim.http.get("/simulator/movements", params={"cursor": 1, "limit": 1}).json()
        assert ([each["paymentId"] for each in page["items"]], page["nextCursor"]) == ([slow], 2)
