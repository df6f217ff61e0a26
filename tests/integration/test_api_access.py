"""Who may call what. The routes come from each API's OpenAPI, so a new one is covered unasked."""

import re

import httpx
import pytest

from payonce.local import seed
from payonce.local.folder import free_port
from tests.support import eventually
from tests.support.api import http_client, new_id, new_merchant, payonce, payout

ROLE_OF = {"ingest": "merchant", "recovery": "operator", "ledger": "operator"}


def routes(url):
    paths = httpx.get(f"{url}/openapi.json", trust_env=False).json()["paths"]
    found = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    assert found
    return found


def revoked_key(stack, schema):
    holder = f"gone-{new_id()}"
    key = seed.issue_key(stack.database_url, schema, holder)
    revoked = payonce(f"{ROLE_OF[schema]}s", "revoke", holder, stack=stack)
    assert revoked.returncode == 0, revoked.stderr
    return key


@pytest.mark.parametrize("caller", ["no key", "unknown key", "revoked key", "wrong role"])
@pytest.mark.parametrize("service", ROLE_OF)
def test_every_route_refuses(stack, service, caller):
    for_merchants = ROLE_OF[service] == "merchant"
    key = {
        "no key": lambda: None,
        "unknown key": lambda: "payonce_" + "0" * 64,
        "revoked key": lambda: revoked_key(stack, "ingest" if for_merchants else "recovery"),
        "wrong role": lambda: stack.operator_keys[0] if for_merchants else stack.merchant_key,
    }[caller]()
    with http_client(stack.url(service), key) as http:
        if key is None:
            del http.headers["Authorization"]
        # A key that lived for a moment may be in a copy's memory until its next refresh.
        method, path = routes(stack.url(service))[0]
        eventually(lambda: http.request(method, _filled(path), json={}).status_code, equals=401)
        answers = {
            (method, path): http.request(method, _filled(path), json={}).status_code
            for method, path in routes(stack.url(service))
        }
    assert {route: status for route, status in answers.items() if status != 401} == {}


def _filled(path, value=None):
    return re.sub(r"\{\w+\}", value or new_id(), path)


def test_no_route_shows_or_changes_another_merchants_things(stack, merchant):
    wallet_id = merchant.new_wallet(USD=500)
    payment = payout(beneficiaryName=f"Payee {new_id()}")
    batch = merchant.pay(payment, wallet_id=wallet_id, settlementDate="2999-01-01")
    merchant.wait_for(payment["paymentId"], "scheduled")
    # Registered by a merchant whose payment never has an outcome, so nothing is sent to it.
    url = f"http://127.0.0.1:{free_port()}/{new_id()}"
    endpoint = merchant.http.post("/api/WebhookEndpoints", json={"url": url}).json()
    things = {
        "Payments": payment["paymentId"],
        "PaymentBatches": batch["batchId"],
        "PaymentFiles": batch["batchId"],
        "Merchant": merchant.id,
        "Wallets": wallet_id,
        "WebhookEndpoints": endpoint["endpointId"],
    }

    other = new_merchant(stack, USD=1)
    with other.http:
        for method, template in routes(stack.ingest_url):
            thing = things[template.split("/")[2]]
            path = _filled(template, thing)
            query = {"currency": "USD"} if template.startswith("/api/Wallets/") else {}
            response = other.http.request(method, path, params=query, json={})
            if method == "GET":
                assert merchant.http.get(path, params=query).status_code == 200, template
            if path == template:
                assert thing not in response.text, template
            else:
                # A cancel is remembered for its sender's own payments, whatever the id.
                assert response.status_code == (202 if path.endswith("/cancel") else 404), template

    # This follows the other merchant's cancel of the payment on its partition.
    merchant.pay(payment | {"amount": 1}, wallet_id=wallet_id)
    eventually(lambda: merchant.get(f"/api/Payments/{payment['paymentId']}")["conflicts"])
    assert merchant.get(f"/api/Payments/{payment['paymentId']}")["status"] == "scheduled"
    assert merchant.http.delete(f"/api/WebhookEndpoints/{endpoint['endpointId']}").status_code == 200
