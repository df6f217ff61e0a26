"""A wrong initiator password on a whole stack: what operators see, and how a new setting ends it."""

from contextlib import closing

import httpx

from bench.console import Operator
from tests.support import eventually
from tests.support.api import payonce
from tests.support.scenarios import Shop

CREDENTIAL = "PAYONCE_MPESA__SECURITY_CREDENTIAL"


def test_a_wrong_password_is_tried_once_and_a_rolling_restart_puts_it_right(make_stack):
    def configure(name, environment):
        if name.startswith(("processor", "recovery")):
            environment[CREDENTIAL] = "ZXhwaXJlZA=="

    stack = make_stack(
        processes=["ingest", "processor", "recovery", "console", "ledger"],
        copies={"processor": 2},
        configure=configure,
    )
    shop = Shop(stack)

    def condition():
        states = shop.operators[0].get("/api/Providers").json()["items"]
        return next(one["condition"] for one in states if one["provider"] == "mpesa")

    def metric_is(value):
        line = f'payonce_provider_stopped{{provider="mpesa"}} {value}'
        eventually(lambda: line in httpx.get(f"{stack.url('recovery')}/metrics", trust_env=False).text)

    def put_right(name):
        stack.children[name].environment[CREDENTIAL] = stack.environment[CREDENTIAL]
        stack.restart(name)

    payouts = [shop.send("b2c")]
    eventually(condition, equals="stopped", seconds=30)
    payouts += [shop.send("b2c") for _ in range(3)]
    shop.ends(shop.send("push"), "succeeded", moved=1)
    listed = payonce("providers", "list", stack=stack, env={"COLUMNS": "500"}).stdout
    assert "Stopped. The initiator's password is wrong" in listed
    with closing(Operator(stack.console_url, stack.operator_keys[0])) as operator:
        page = operator.get("/")
    assert "Stopped: password refused" in page and "have the initiator unlocked" in page
    assert 'action="/providers/mpesa/resume"' in page

    put_right("recovery")
    metric_is(1.0)
    assert sum(shop.calls(payment_id)[0] for payment_id in payouts) == 1

    put_right("processor")
    for payment_id in payouts:
        shop.ends(payment_id, "succeeded", moved=1)
    assert sum(shop.calls(payment_id)[0] for payment_id in payouts) == 5

    put_right("processor-2")
    metric_is(0.0)
    shop.close()
