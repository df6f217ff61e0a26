"""The Increase simulator, judged by Increase's own SDK in strict mode."""

import increase
import pytest
from increase.types import RealTimePaymentsTransfer

from tests.support.simulated import TRANSFERS, new_id, setting, simulated, transfer_body


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    with simulated(tmp_path_factory.mktemp("increase")) as sim:
        yield sim


@pytest.fixture(scope="module")
def sdk(sim):
    with increase.Increase(
        base_url=sim.url,
        api_key=setting("INCREASE__API_KEY"),
        webhook_secret=setting("INCREASE__WEBHOOK_SECRET"),
        max_retries=0,
        _strict_response_validation=True,
    ) as sdk:
        yield sdk


def create(sdk, payment, **changes):
    return sdk.real_time_payments_transfers.create(
        **transfer_body(**changes), idempotency_key=f"payonce-{payment}"
    )


@pytest.mark.parametrize(
    ("behaviours", "status", "moved"),
    [
        ((), "complete", [12550]),
        (("reject",), "rejected", []),
        (("stay_pending",), "submitted", []),
        (("requires_attention",), "requires_attention", []),
    ],
)
def test_a_transfer_has_exactly_the_fields_that_the_sdk_knows(sim, sdk, behaviours, status, moved):
    payment = new_id()
    sim.control.fault(*behaviours, payment_id=payment)
    transfer = create(sdk, payment)
    assert transfer.status == status
    assert sdk.real_time_payments_transfers.retrieve(transfer.id) == transfer
    assert sim.moved(payment) == moved

    # Strict mode lets through extra fields, absent nullable ones, and text for a number.
    raw = sim.increase("GET", "/" + transfer.id).json()
    assert raw.keys() == RealTimePaymentsTransfer.model_fields.keys()
    for name in ("submission", "acknowledgement", "rejection"):
        if part := getattr(transfer, name):
            assert raw[name].keys() == type(part).model_fields.keys()
    assert raw["amount"] == 12550


def test_one_key_makes_one_transfer(sim, sdk):
    payment = new_id()
    first, again = sim.transfer(payment), sim.transfer(payment)
    assert again.json() == first.json()
    assert (first.headers.get("Idempotent-Replayed"), again.headers["Idempotent-Replayed"]) == (None, "true")
    with pytest.raises(increase.IdempotencyKeyAlreadyUsedError) as clash:
        create(sdk, payment, amount=1)
    assert clash.value.resource_id == first.json()["id"]
    assert sim.moved(payment) == [12550]


def test_another_key_for_the_same_payment_pays_twice_and_is_counted(sim):
    payment = new_id()
    sim.transfer(payment)
    assert payment not in sim.control.summary()["movedTwice"]
    sim.transfer(payment + "-2")
    assert payment in sim.control.summary()["movedTwice"]


BY_NUMBER = {"external_account_id": None, "account_number": "987654321", "routing_number": "101050001"}


@pytest.mark.parametrize(
    "changes",
    [
        {"amount": 0},
        {"amount": "5"},
        {"amount": 1.5},
        {"creditor_name": None},
        {"unstructured_remittance_information": "5 €"},
        {"unstructured_remittance_information": ""},
        {"remittance_information": "an older name"},
        {"source_account_number_id": "account_number_other"},
        {"account_number": "987654321"},
        BY_NUMBER | {"routing_number": None},
        BY_NUMBER | {"routing_number": "101050002"},
        BY_NUMBER | {"account_number": "987-654"},
    ],
)
def test_invalid_parameters_create_nothing_and_leave_the_key_free(sim, changes):
    payment = new_id()
    refusal = sim.transfer(payment, **changes)
    assert (refusal.status_code, refusal.json()["type"]) == (400, "invalid_parameters_error")
    assert sim.transfer(payment, **BY_NUMBER).json()["account_number"] == "987654321"


@pytest.mark.parametrize(
    ("behaviour", "error", "extra", "moved"),
    [
        ("refuse", increase.InvalidParametersError, {"errors"}, []),
        ("bad_credentials", increase.InvalidAPIKeyError, {"reason"}, []),
        ("payee_unknown", increase.ObjectNotFoundError, set(), []),
        ("empty_float", increase.InvalidOperationError, set(), []),
        ("rate_limit", increase.RateLimitedError, {"retry_after"}, []),
        ("error_before_acting", increase.InternalServerError, set(), []),
        ("error_after_acting", increase.InternalServerError, set(), [12550]),
    ],
)
def test_errors_become_the_sdks_classes(sim, sdk, behaviour, error, extra, moved):
    payment = new_id()
    sim.control.fault(behaviour, payment_id=payment)
    with pytest.raises(error) as raised:
        create(sdk, payment)
    body = raised.value.response.json()
    assert body.keys() == {"type", "status", "title", "detail"} | extra
    assert body["status"] == raised.value.status_code
    assert sim.moved(payment) == moved


def test_a_wrong_key_is_turned_away(sim, sdk):
    payment = new_id()
    with pytest.raises(increase.InvalidAPIKeyError):
        create(sdk.with_options(api_key="wrong"), payment)
    assert sim.http.get(TRANSFERS).json()["reason"] == "no_header"
    assert sim.moved(payment) == []


def test_a_transfer_that_changes_later_sends_a_signed_webhook(sim, sdk):
    payment = new_id()
    sim.control.fault("stay_pending", payment_id=payment)
    transfer = create(sdk, payment)
    sim.control.release(payment, code="account_blocked")
    sim.rest()
    [(path, headers, body)] = [post for post in sim.posts if transfer.id.encode() in post[2]]
    event = sdk.events.unwrap(body.decode(), headers=headers)
    assert (path, event.associated_object_id) == ("/callbacks/increase", transfer.id)
    assert create(sdk, payment).rejection.reject_reason_code == "account_blocked"
    sim.control.configure(replay_shows_first_status=True)
    assert create(sdk, payment).status == "submitted"
    sim.control.configure(replay_shows_first_status=False)


def test_the_list_pages_and_filters(sim, sdk):
    payments = [new_id() for _ in range(5)]
    sim.control.fault("reject_later", payment_id=payments[1], seconds=0)
    made = [create(sdk, payment) for payment in payments]
    sim.rest()

    def listed(**filters):
        ids = [each.id for each in made]
        return [ids.index(each.id) for each in sdk.real_time_payments_transfers.list(limit=2, **filters)]

    since = {"on_or_after": made[0].created_at}
    assert listed(created_at=since) == [4, 3, 2, 1, 0]
    assert listed(created_at={"after": made[0].created_at, "before": made[4].created_at}) == [3, 2, 1]
    assert listed(created_at=since | {"on_or_before": made[1].created_at}) == [1, 0]
    assert listed(created_at=since, status={"in": ["rejected", "canceled"]}) == [1]
    assert listed(idempotency_key=f"payonce-{payments[3]}") == [3]
    assert listed(idempotency_key="unused") == []
    assert sim.increase("GET", params={"limit": 101}).status_code == 400
