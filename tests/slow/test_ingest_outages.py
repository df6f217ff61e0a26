"""Ingest on stores that these tests may break."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import psutil
import pytest

from payonce.local.environment import applied
from payonce.mpesa.callbacks import MpesaCallbacks, Purpose
from payonce.mpesa.settings import MpesaSettings
from tests.support import eventually
from tests.support.api import batch_body, demo_merchant, new_id, payonce, payout
from tests.support.in_process import query
from tests.support.orders import at_once, collection, problem
from tests.support.topics import read_topic


@pytest.fixture(scope="module")
def stack(open_stack):
    environment = {"PAYONCE_REQUESTS_PER_KEY_PER_SECOND": "10"}
    with open_stack(
        processes=["ingest", "processor", "ledger"], own=("kafka", "postgres"), environment=environment
    ) as stack:
        yield stack
        assert not stack.crashes


@pytest.fixture
def shop(stack):
    shop = demo_merchant(stack)
    with shop.http:
        yield shop


def callback_path(stack, payment_id):
    with applied(stack.environment):
        callbacks = MpesaCallbacks("mpesa", MpesaSettings.of("mpesa"))
        return f"/callbacks/daraja/{callbacks.path(payment_id, 1, Purpose.PUSH)}"


def test_a_wait_outlasts_the_processors_absence(stack, shop):
    stack.stop("processor")
    payment = payout()
    path = f"/api/Payments/{payment['paymentId']}"
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(shop.get, path, wait=60)
        shop.http.post(f"{path}/cancel")
        shop.pay(payment)
        assert problem(shop.http.get(path)) == (503, "unavailable")
        stack.start("processor")
        assert waiting.result()["status"] == "cancelled"


def test_with_the_processor_away_a_collection_is_accepted_and_a_stop_ends_its_wait(stack, shop):
    stack.stop("processor")
    body = collection(reference=new_id())
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(shop.http.post, "/api/Payments?wait=60", json=body)
        eventually(lambda: read_topic(stack.settings, "prompt-requested", reference=body["reference"]))
        assert not waiting.done()
        assert stack.stop("ingest") == 0
        assert (waiting.result().status_code, waiting.result().json()["status"]) == (202, "accepted")
    stack.start("ingest")


def test_batches_and_callbacks_do_not_need_postgres(stack, shop):
    stack.postgres.kill()
    batch = shop.pay(payout(), payout())
    eventually(
        lambda: len(read_topic(stack.settings, "payment-requested", batchId=batch["batchId"])), equals=2
    )
    assert shop.http.get("/readyz").status_code == 200

    stack.kill("ingest")
    stack.start("ingest", wait=False)
    payment_id = new_id()
    eventually(lambda: _answers(shop))
    answer = shop.http.post(callback_path(stack, payment_id), json={})
    assert answer.json() == {"ResultCode": 0, "ResultDesc": "Accepted"}
    assert len(read_topic(stack.settings, "provider-result", paymentId=payment_id)) == 1
    assert payment_id not in stack.log("ingest")

    stack.postgres.start()
    stack.start("ingest", "processor")
    shop.pay(payout())


def _answers(shop):
    try:
        return shop.http.get("/healthz").is_success
    except httpx.TransportError:
        return False


def test_without_kafka_a_request_is_refused_and_a_callback_is_kept_in_postgres(stack, shop):
    batch, called_about = batch_body([payout()]), new_id()
    stack.kill("kafka")
    with ThreadPoolExecutor(2) as threads:
        sending = [
            threads.submit(shop.http.post, "/api/PaymentBatches", json=batch),
            threads.submit(shop.http.post, callback_path(stack, called_about), json={}),
        ]
    stack.kill("ingest")  # the callback must not be only in its memory
    stack.start("kafka", "ingest")
    refused, kept = (one.result() for one in sending)
    assert (*problem(refused), refused.headers["Retry-After"]) == (503, "unavailable", "2")
    assert kept.status_code == 200
    eventually(lambda: shop.http.post("/api/PaymentBatches", json=batch).status_code, equals=202)
    eventually(lambda: read_topic(stack.settings, "payment-requested", batchId=batch["batchId"]))
    # M-Pesa would not have called again.
    eventually(lambda: read_topic(stack.settings, "provider-result", paymentId=called_about))


def test_it_stops_on_topics_that_are_not_its_databases(stack):
    environment = stack.environment | {"PAYONCE_KAFKA__PREFIX": "other.", "PAYONCE_PORT": "0"}
    finished = payonce("run", "ingest", env=environment, timeout=60)
    assert finished.returncode == 1
    assert "This database belongs to Kafka cluster" in finished.stdout


def test_a_key_past_its_rate_is_told_when_to_come_back(shop):
    responses = at_once(lambda: shop.http.get("/api/WebhookEndpoints"), 60)
    refused = [response for response in responses if response.status_code != 200]
    assert 0 < len(refused) < len(responses)
    assert {(*problem(one), one.headers["Retry-After"]) for one in refused} == {
        (429, "too_many_requests", "1")
    }


def test_refusals_fit_under_a_memory_cap(make_stack):
    """Ingest may grow by 300 MB. It is sent a gigabyte, then 150,000 payments while Kafka is dead."""
    stack = make_stack(processes=["ingest"], own=("kafka",))
    shop, ingest = demo_merchant(stack), psutil.Process(stack.pids["ingest"])
    ingest.rlimit(psutil.RLIMIT_DATA, (ingest.memory_info().data + 300 * 2**20,) * 2)

    def post(content):
        return shop.http.post(
            "/api/PaymentBatches", content=content, headers={"Content-Type": "application/json"}
        )

    assert problem(post(b" " * 2**20 for _ in range(1024))) == (413, "body_too_large")
    assert problem(post(b"[" * 500_000)) == (400, "invalid_json")
    stack.kill("kafka")
    body = json.dumps(batch_body(payout() for _ in range(100)))

    async def flood():
        headers = {"Authorization": f"Bearer {shop.key}", "Content-Type": "application/json"}
        async with aiohttp.ClientSession(
            headers=headers, connector=aiohttp.TCPConnector(limit=400)
        ) as session:

            async def send():
                async with session.post(f"{stack.ingest_url}/api/PaymentBatches", data=body) as reply:
                    return reply.status, reply.headers["Retry-After"]

            return await asyncio.gather(*(send() for _ in range(1500)))

    assert set(asyncio.run(flood())) == {(503, "2")}
    assert not stack.crashes


def test_a_callback_outlasts_the_absence_of_both_stores(stack, shop):
    payment_id = new_id()
    stack.kill("kafka")
    stack.postgres.kill()
    assert shop.http.post(callback_path(stack, payment_id), json={}).status_code == 503
    stack.postgres.start()
    eventually(lambda: query(stack.settings, "select key from ingest.kept_callbacks"), equals=[(payment_id,)])
    stack.start("kafka")
    eventually(lambda: read_topic(stack.settings, "provider-result", paymentId=payment_id))
