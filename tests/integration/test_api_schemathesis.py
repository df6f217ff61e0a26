"""Generated requests, valid and not, to every route of the three APIs."""

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from tests.support import eventually
from tests.support.api import demo_merchant, new_id, payout, recovery_client
from tests.support.orders import collect, collection

SERVICES = ("ingest", "recovery", "ledger")
EXAMPLES = 12  # for each route


@pytest.fixture(scope="module")
def stack(open_stack):
    """Its own, since generated requests pause providers and move money.

    It runs no webhooks process, so that nothing connects to a generated URL.
    """
    with open_stack(processes=[*SERVICES, "processor"]) as stack:
        yield stack
        assert not stack.crashes


@pytest.fixture(scope="module")
def real(stack):
    """Things that exist, by collection or field. Generated ids alone would get no further than a 404."""
    shop = demo_merchant(stack)
    with shop.http, recovery_client(stack) as case_service:
        silent = {"account": FORCING_ACCOUNTS["both_lost"].phone}
        shop.http.post("/api/Payments", json=collection(counterparty=silent))
        return {
            "PaymentBatches": shop.pay(payout())["batchId"],
            "Payments": collect(shop)["paymentId"],
            "Cases": eventually(lambda: case_service.get("/api/Cases").json()["items"])[0]["caseId"],
            "Wallets": stack.wallet_id,
            "walletId": stack.wallet_id,
            "merchantId": stack.merchant_id,
            "currency": "USD",
            "amount": "10",
        }


def aim_at(real, case):
    if thing := real.get(case.path.split("/")[2]):
        case.path_parameters = dict.fromkeys(case.path_parameters or (), thing)
    for part in (case.query, case.body):
        if isinstance(part, dict):
            part.update({name: real[name] for name in part.keys() & real.keys()})


@pytest.mark.parametrize("service", SERVICES)
def test_no_request_is_a_server_error_and_replies_match_the_schema(stack, real, service):
    url = stack.url(service)
    key = stack.merchant_key if service == "ingest" else stack.operator_keys[0]
    schema = schemathesis.openapi.from_dict(httpx.get(f"{url}/openapi.json", trust_env=False).json())
    statuses = set()

    for operation in (found.ok() for found in schema.get_all_operations()):

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(
            st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode), st.booleans()
        )
        def send(case, aimed):
            if aimed:
                aim_at(real, case)
            if case.query:
                case.query.pop("wait", None)
            response = case.call_and_validate(
                base_url=url,
                headers={"Authorization": f"Bearer {key}", "Idempotency-Key": new_id()},
                checks=[not_a_server_error, status_code_conformance, response_schema_conformance],
                allow_redirects=False,
            )
            statuses.add(response.status_code)

        send()

    assert {200, 422} <= statuses
