"""What the server tells `payonce send` about connectors, and how the command chooses one."""

from dataclasses import replace
from datetime import date

import pytest

from payonce.cli.send.connectors import OfferedConnector, choose_connectors
from payonce.cli.send.plan import EarlierPayment, Payout, plan
from payonce.cli.send.rows import RowContext, load, read_payouts
from payonce.ingest.merchant_view import merchant_view
from payonce.providers.interface import Limits
from payonce.runtime.errors import Fatal
from tests.support.adapters import connector
from tests.support.api import new_id

URL = "https://provider.example"
CONNECTORS = [
    connector("increase", base_url=URL),
    connector("mpesa", base_url=URL, max_shillings=1000),
    connector("mpesa", "wages", base_url=URL, max_shillings=5000),
    connector("mpesa", "paybill", base_url=URL, kinds={"collection"}),
    connector("mpesa", "seller", base_url=URL, pool="seller", max_shillings=9000),
]
BOTH_IN_MAIN = {"KES": "main", "USD": "main"}


def offered(pools=("main", "seller")):
    view = merchant_view("shop", CONNECTORS, pools).model_dump(mode="json")
    return [OfferedConnector.model_validate(one) for one in view["payoutConnectors"]]


@pytest.mark.parametrize(
    ("pools", "names", "most_minor"),
    [
        ({"main"}, ["increase", "mpesa", "wages"], 500_000),
        ({"seller"}, ["seller"], 900_000),
        (set(), [], 500_000),
        (None, None, 500_000),
    ],
)
def test_a_merchant_sees_only_the_connectors_that_pay_from_its_pools(pools, names, most_minor):
    view = merchant_view("shop", CONNECTORS, pools)
    assert (view.payout_connectors and [one.name for one in view.payout_connectors]) == names
    assert view.payout_limits_minor["KES"][1] == most_minor


def test_a_connector_without_settings_is_offered_only_if_no_other_pays_its_currency():
    view = merchant_view("shop", [connector("increase"), connector("mpesa"), CONNECTORS[2]], {"main"})
    assert [one.name for one in view.payout_connectors] == ["increase", "wages"]


@pytest.mark.parametrize(
    ("pools", "named", "chosen"),
    [
        ({"USD": "main"}, [], {"USD": "increase"}),
        ({"KES": "seller"}, [], {"KES": "seller"}),
        (BOTH_IN_MAIN, ["wages"], {"KES": "wages", "USD": "increase"}),
        (BOTH_IN_MAIN, ["increase", "mpesa"], {"KES": "mpesa", "USD": "increase"}),
    ],
)
def test_a_connector_must_be_named_only_where_several_fit(pools, named, chosen):
    assert {code: one.name for code, one in choose_connectors(offered(), pools, named).items()} == chosen


@pytest.mark.parametrize(
    ("pools", "named", "cause"),
    [
        (BOTH_IN_MAIN, [], "Several connectors can pay KES.* --connector mpesa or --connector wages"),
        (BOTH_IN_MAIN, ["mpesa", "wages"], "Several connectors can pay KES"),
        ({"KES": "main"}, ["seller"], "No connector called seller.* Choose from: mpesa, wages"),
        ({"USD": "main"}, ["wages"], "No connector called wages"),
        ({"USD": "seller"}, [], "No connector pays USD from this wallet's pool, seller"),
    ],
)
def test_an_unclear_or_impossible_choice_stops_the_command(pools, named, cause):
    with pytest.raises(Fatal, match=cause):
        choose_connectors(offered(), pools, named)


def test_only_the_chosen_connector_needs_its_plug_in_on_this_machine():
    other = OfferedConnector(name="bank", provider="absent", pool="main", limits_minor={"USD": Limits(1, 9)})
    assert choose_connectors([*offered(), other], {"USD": "main"}, ["increase"])["USD"].name == "increase"
    with pytest.raises(Fatal, match="provider absent, whose plug-in is not installed"):
        choose_connectors([*offered(), other], {"USD": "main"}, ["bank"])


def test_rows_are_checked_against_the_limits_of_the_server_and_not_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PAYONCE_MPESA__MAX_SHILLINGS", "not a number")
    (file := tmp_path / "a.csv").write_text(
        "phone,currency,amount\n0712345678,KES,2000\n0712345679,KES,10.50"
    )

    def refused_rows(name):
        connectors = choose_connectors(offered(), {"KES": "main"}, [name])
        _, errors = read_payouts(load(file), RowContext(["KES"], connectors, "main", None, date(2026, 8, 31)))
        return [error.row for error in errors]

    assert (refused_rows("mpesa"), refused_rows("wages")) == ([2, 3], [3])


@pytest.mark.parametrize("fields", [{}, {"name": "Zawadi"}, {"reference": "E-1"}])
def test_a_paid_row_is_not_paid_again_unasked_if_another_provider_spells_its_account_differently(fields):
    batch_id, details = (
        new_id(),
        {"currency": "KES", "account": "254712345678", "amount_minor": 1000} | fields,
    )
    [first] = plan(batch_id, [Payout(row=2, **details)], {})
    paid = {first.payment_id: EarlierPayment(payment_id=first.payment_id, status="succeeded", **details)}

    [again] = plan(batch_id, [replace(first.payout, account="+254712345678")], paid)

    assert again.doubt
