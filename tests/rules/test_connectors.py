"""Which connectors the settings describe, which one a request gets, and what admission stores."""

from functools import partial
from types import SimpleNamespace

import pytest

from payonce.ingest.request_bodies import PaymentOrder, payment_request
from payonce.ingest.routing import Routing
from payonce.processor.rules.admission import AdmissionContext, admit, conflicting_fields, route_request
from payonce.providers.interface import InvalidPayment
from payonce.providers.registry import all_connectors, callback_readers
from payonce.providers.routing import route
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.http.problems import Problem
from payonce.schemas.payments import Payment
from tests.support.adapters import changed, connector, requested
from tests.support.api import new_id
from tests.support.rules import NOW, PAID, POLICY, after

URL = "http://127.0.0.1:1"
PAYBILL = connector("mpesa", base_url=URL, shortcode="600100", kinds=["collection", "refund"])
WAGES = connector("mpesa", "wages", base_url=URL, shortcode="600200", kinds=["payout"])
SELLER = connector("mpesa", "seller", base_url=URL, shortcode="600300", pool="sellers")
BANK = connector("increase", base_url=URL)
SECOND_BANK = connector("increase", "reserve", base_url=URL)
ALL = [PAYBILL, WAGES, SELLER, BANK, SECOND_BANK]


def chosen(request, connectors, pool):
    try:
        return route(request, connectors, pool)[1].name
    except InvalidPayment as error:
        return error.code


@pytest.mark.parametrize(
    ("currency", "kind", "named", "pool", "expected"),
    [
        ("KES", "collection", None, "main", "mpesa"),
        ("KES", "payout", None, "main", "wages"),
        ("KES", "payout", None, "sellers", "seller"),
        ("KES", "payout", "wages", "main", "wages"),
        ("KES", "payout", "wages", "sellers", "unknown_connector"),
        ("KES", "payout", "seller", "main", "unknown_connector"),
        ("KES", "payout", "wagse", "main", "unknown_connector"),
        ("KES", "payout", "mpesa", "main", "unsupported_kind"),
        ("KES", "payout", "increase", "main", "unsupported_currency"),
        ("KES", "payout", None, "empty", "unsupported_currency"),
        ("USD", "payout", None, "sellers", "unsupported_currency"),
        ("USD", "payout", None, "main", "connector_required"),
        ("USD", "payout", "reserve", "main", "reserve"),
        ("USD", "collection", None, "main", "unsupported_kind"),
        # With no pool, the caller wants to know only whether anything could take it.
        ("USD", "payout", None, None, "increase"),
        ("EUR", "payout", None, None, "unsupported_currency"),
    ],
)
def test_the_pool_the_currency_and_the_kind_choose_the_connector(currency, kind, named, pool, expected):
    assert chosen(requested(currency, kind, connector=named), ALL, pool) == expected


def test_an_amount_that_only_one_connector_takes_does_not_choose_it():
    small = connector("mpesa", "small", base_url=URL, max_shillings=100)
    assert chosen(requested("KES", amount_minor=5000_00), [small, WAGES], "main") == "connector_required"


def test_a_configured_connector_comes_before_one_that_is_only_installed():
    assert chosen(requested("USD"), [connector("increase"), SECOND_BANK], "main") == "reserve"


def test_a_refusal_names_no_connector_of_another_pool():
    with pytest.raises(InvalidPayment) as refusal:
        route(requested("KES", connector="nobody"), ALL, "sellers")
    assert str(refusal.value).endswith("Choose from: seller.")


def admitted(request, connectors=ALL, **context):
    context = AdmissionContext(**{"pool": "main"} | context)
    request, connector = route_request(request, connectors, context)
    return admit(request, connector, context, NOW, NOW, POLICY)


@pytest.mark.parametrize("kind", ["payout", "collection"])
@pytest.mark.parametrize(
    ("context", "reason"),
    [
        ({"pool": None}, "wallet_not_found"),
        ({"wallet_closed": True}, "wallet_closed"),
        ({"merchant_suspended": True}, "merchant_suspended"),
    ],
)
def test_a_payment_without_a_usable_wallet_fails_before_anything_is_sent(kind, context, reason):
    payment = admitted(requested("KES", kind), **context)
    assert (payment.status, payment.reason, payment.attempt) == ("failed", reason, 0)


def test_a_payment_stores_its_connector_under_the_released_name():
    payment = admitted(requested("KES"), pool="sellers")
    stored = payment.model_dump(mode="json")
    assert (stored["provider"], stored["pool"], stored["receiptScope"]) == ("seller", "sellers", "mpesa")
    assert Payment.model_validate(stored) == payment


@pytest.mark.parametrize(("named", "conflict"), [(None, None), ("wages", None), ("seller", ["connector"])])
def test_a_repeat_cannot_change_the_connector(named, conflict):
    request = requested("KES")
    assert conflicting_fields(admitted(request), changed(request, connector=named)) == conflict


OTHER_PAYBILL = connector("mpesa", "other", base_url=URL, shortcode="600400")
MOVED = connector("mpesa", base_url=URL, shortcode="600999")
SAME_ACCOUNT = connector(
    "mpesa", base_url="http://127.0.0.1:2", former_accounts=[PAYBILL.account_digests["collection"]]
)


@pytest.mark.parametrize(
    ("connectors", "named", "expected"),
    [
        ([OTHER_PAYBILL, PAYBILL], None, ("mpesa", "funding", None)),
        ([OTHER_PAYBILL, PAYBILL], "other", ("other", "failed", "not_refundable")),
        ([MOVED], None, ("mpesa", "failed", "not_refundable")),
        ([SAME_ACCOUNT], None, ("mpesa", "funding", None)),
    ],
)
def test_a_refund_goes_back_only_through_the_account_that_collected(connectors, named, expected):
    collection = after(admitted(requested("KES", "collection")), "claim", PAID)
    request = requested("KES", "refund", refund_of=collection.payment_id, connector=named)
    refund = admitted(request, connectors, original=collection)
    assert (refund.connector, refund.status, refund.reason) == expected


@pytest.mark.parametrize(
    ("change", "kinds_that_differ"),
    [
        ({"passkey": "new", "consumer_key": "new", "requests_per_second": 9}, set()),
        ({"base_url": URL + "/"}, set()),
        ({"payout_shortcode": "600100"}, set()),
        ({"payout_shortcode": "600200"}, {"payout"}),
        ({"till_number": "5123456"}, {"collection", "refund"}),
        ({"shortcode": "600200"}, {"payout", "collection", "refund"}),
        ({"pool": "sellers"}, {"payout", "collection", "refund"}),
        ({"base_url": "http://127.0.0.1:2"}, {"payout", "collection", "refund"}),
    ],
)
def test_only_a_change_of_address_or_account_strands_a_payment(change, kinds_that_differ):
    settings = {"base_url": URL, "shortcode": "600100"}
    before = connector("mpesa", **settings).account_digests
    now = connector("mpesa", **settings | change).account_digests
    assert {kind for kind in before if before[kind] not in now.values()} == kinds_that_differ


def test_a_receipt_is_scoped_to_all_of_mpesa_or_to_one_bank_account():
    accounts = [connector("increase", base_url=URL, source_account_number_id=one) for one in "aab"]
    moved = connector("increase", base_url="http://127.0.0.1:2", source_account_number_id="a")
    assert moved.receipt_scope == accounts[0].receipt_scope
    assert PAYBILL.receipt_scope == WAGES.receipt_scope
    assert accounts[0].receipt_scope == accounts[1].receipt_scope != accounts[2].receipt_scope


LISTED = {"CONNECTORS": '["mpesa_wages"]', "MPESA_WAGES__PROVIDER": "mpesa", "MPESA_WAGES__BASE_URL": URL}


def configure(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"PAYONCE_{name}", value)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {"increase": False, "mpesa": False}),
        (LISTED, {"increase": False, "mpesa_wages": True}),
        (LISTED | {"MPESA__BASE_URL": URL}, {"increase": False, "mpesa": True, "mpesa_wages": True}),
    ],
)
def test_the_settings_say_which_connectors_there_are(monkeypatch, variables, expected):
    configure(monkeypatch, variables)
    assert {name: one.configured for name, one in all_connectors().items()} == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (LISTED | {"CONNECTORS": ""}, 'add "mpesa_wages" to PAYONCE_CONNECTORS'),
        (LISTED | {"CONNECTORS": "mpesa_wages"}, "should be JSON"),
        (LISTED | {"MPESA_WAGES__PROVIDER": "mpessa"}, "No provider called mpessa"),
        (LISTED | {"MPESA_WAGES__PROVIDER": ""}, "Set PAYONCE_MPESA_WAGES__PROVIDER"),
        (LISTED | {"MPESA_WAGES__BASE_URL": ""}, "set PAYONCE_MPESA_WAGES__BASE_URL"),
        (LISTED | {"MPESA_WAGES__SHORTCODE": "six"}, "PAYONCE_MPESA_WAGES__SHORTCODE"),
        (LISTED | {"MPESA_WAGES__POOL": "two words"}, "PAYONCE_MPESA_WAGES__POOL"),
        (LISTED | {"MPESA_WAGES__POOL": "unknown"}, "PAYONCE_MPESA_WAGES__POOL.*reserved"),
        (LISTED | {"MPESA_WAGES__POOLS": "acme"}, "PAYONCE_MPESA_WAGES__POOLS is not a setting"),
        (LISTED | {"MPESA_WAGES_POOL": "acme"}, "PAYONCE_MPESA_WAGES_POOL is not a setting"),
        (LISTED | {"MPESA__BASEURL": URL}, "PAYONCE_MPESA__BASEURL is not a setting"),
        ({"CONNECTORS": '["Wages-2"]'}, "PAYONCE_CONNECTORS"),
        ({"CONNECTORS": '["kafka"]'}, "cannot be called kafka"),
    ],
)
def test_a_mistake_in_the_settings_is_named(monkeypatch, variables, message):
    configure(monkeypatch, variables)
    with pytest.raises(Fatal, match=message):
        all_connectors()


def test_each_mpesa_connector_has_its_own_callback_url_with_no_banned_word(monkeypatch):
    secrets = {"MPESA__CALLBACK_SECRET": "a" * 16, "MPESA_WAGES__CALLBACK_SECRET": "b" * 16}
    configure(monkeypatch, LISTED | secrets)  # the first one has been retired, and its callbacks still come
    released, other = sorted(callback_readers())
    assert released == "daraja"
    assert "mpesa" not in other


def test_a_bug_in_a_plug_in_refuses_one_request_and_does_not_quote_it(monkeypatch):
    monkeypatch.setattr(WAGES, "read_counterparty", lambda request: {}[request.counterparty.account])
    with pytest.raises(InvalidPayment, match="wages failed on this account, with KeyError") as refusal:
        route(requested("KES"), ALL, "main")
    assert "254" not in str(refusal.value)


def test_an_invalid_change_to_a_payment_is_refused_without_quoting_it():
    with pytest.raises(ValueError, match="submission") as error:
        admitted(requested("KES")).changed({"submission": "254700000123" * 100})
    assert "254700" not in str(error.value)


async def test_without_postgres_ingest_neither_respells_an_account_nor_refuses_a_possible_retry():
    routing = Routing(SimpleNamespace(reachable=False), {one.name: one for one in ALL})

    async def check(**fields):
        order = PaymentOrder(
            kind="payout", wallet_id="w", amount="100", counterparty={"account": "0700000123"}, **fields
        )
        return await routing.checked("shop", "w", partial(payment_request, order, new_id(), "shop"))

    assert (await check(currency="KES")).counterparty.account == "0700000123"
    with pytest.raises(Outage):
        await check(currency="KES", connector="removed")
    with pytest.raises(Problem, match="EUR"):
        await check(currency="EUR")
