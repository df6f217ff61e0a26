"""A restore reads old records again. Each gets the answer that it got the first time."""

import json

import pytest

from payonce.reconciliation.dead_letters import letters_at, resend
from payonce.runtime.admin import Admin
from payonce.runtime.database import to_json
from payonce.runtime.errors import Fatal
from payonce.schemas.base import utc_now
from payonce.schemas.dead_letters import DeadLetter, excerpt_of
from payonce.schemas.requests import BatchCancelRequested
from tests.support.adapters import requested
from tests.support.api import new_id
from tests.support.failover import FAR_OFF, reaches, replica, settings, simulator  # noqa: F401
from tests.support.in_process import processor, published, query, request_collection, statuses
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually_async


def tell(settings, payment_id, **fields):
    record = {"evidenceId": new_id(), "paymentId": payment_id, "at": utc_now().isoformat()}
    evidence = {"type": "provider.evidence", "provider": "mpesa", "attempt": 1, "outcome": "succeeded"}
    produce(settings, "provider-result", record | ({} if "type" in fields else evidence) | fields)


async def read_everything(settings):
    """Waits until the processor has read and published what the topics hold now."""
    await reaches(settings, request_collection(settings, settlement_date=FAR_OFF), "scheduled")
    last = new_id()
    for partition_key in "abcdefgh":
        produce(settings, "provider-result", b"the end " + last.encode(), key=partition_key)
    await eventually_async(lambda: sum(last in one["excerpt"] for one in letters(settings)), equals=8)


def letters(settings, **matching):
    return read_topic(settings, "dead-letter", **matching)


def stored(settings, payment_id):
    columns = "snapshot::jsonb, to_jsonb(history)"
    return query(settings, f"select {columns} from processor.payments where payment_id = %s", payment_id)[0]


@pytest.mark.parametrize("verdict", ["failed", "succeeded"])
async def test_evidence_that_was_ignored_does_not_overturn_a_later_decision(settings, replica, verdict):
    replica.copy()
    async with processor(settings):
        payment_id = request_collection(settings)
        await reaches(settings, payment_id, "pending")
        tell(settings, payment_id, source="callback", amountMinor=100, receipt="WRONG1")
        tell(settings, payment_id, source="query")  # it names no amount, so it settles nothing
        await reaches(settings, payment_id, "escalated")
        decision = {"type": "operator.decision", "verdict": verdict, "detail": "Settled by hand"}
        decision |= {"decidedBy": "ann", "approvedBy": "bob", "receipt": "RIGHT1"}
        tell(settings, payment_id, paymentVersion=stored(settings, payment_id)[0]["version"], **decision)
        await reaches(settings, payment_id, verdict)
        before = stored(settings, payment_id)

    replica.promote()
    async with processor(settings):
        await read_everything(settings)

    assert stored(settings, payment_id) == before


async def test_a_refused_request_stays_refused_until_an_operator_resends_it(
    settings, simulator, replica, monkeypatch
):
    replica.copy()
    monkeypatch.setenv("PAYONCE_MPESA__MAX_SHILLINGS", "100")
    request = requested("KES", "collection")
    async with processor(settings):
        produce(settings, "payment-requested", to_json(request).encode(), key="one partition")
        [letter] = await eventually_async(lambda: letters(settings, paymentId=request.payment_id))

    monkeypatch.delenv("PAYONCE_MPESA__MAX_SHILLINGS")
    replica.promote()
    async with processor(settings):
        await read_everything(settings)
        assert request.payment_id not in statuses(settings)
        assert letters(settings, paymentId=request.payment_id) == [letter]

        # A producer that sends at least once may send the same record again.
        produce(settings, "payment-requested", to_json(request).encode(), key="one partition")
        await eventually_async(lambda: len(letters(settings, paymentId=request.payment_id)), equals=2)
        assert request.payment_id not in statuses(settings)

        origin = "{topic}:{partition}:{offset}".format(**letter["origin"])
        await resend(settings, "ann", await letters_at(settings.kafka, [origin]))
        await reaches(settings, request.payment_id, "pending")
    assert len(simulator.control.calls(request.payment_id, "submit")) == 1


async def test_a_corrected_request_is_accepted_even_if_only_masked_digits_differ(settings):
    async with processor(settings):
        payment_id = request_collection(settings, amount_minor=30_000_000, settlement_date=FAR_OFF)
        await eventually_async(lambda: letters(settings, code="amount_out_of_range"))
        request_collection(settings, payment_id=payment_id, amount_minor=20_000_000, settlement_date=FAR_OFF)
        await reaches(settings, payment_id, "scheduled")


async def test_a_request_that_was_accepted_gets_no_dead_letter_under_a_lower_limit(
    settings, replica, monkeypatch
):
    replica.copy()
    async with processor(settings):
        payment_id = request_collection(settings, settlement_date=FAR_OFF)
        await reaches(settings, payment_id, "scheduled")

    monkeypatch.setenv("PAYONCE_MPESA__MAX_SHILLINGS", "100")
    replica.promote()
    async with processor(settings):
        await reaches(
            settings, request_collection(settings, amount_minor=100, settlement_date=FAR_OFF), "scheduled"
        )

    assert letters(settings) == []


async def test_evidence_about_no_payment_is_not_given_to_a_later_payment_with_its_id(settings, replica):
    payment_id = new_id()
    replica.copy()
    async with processor(settings):
        tell(settings, payment_id, source="callback", receipt="RCPT1")
        await eventually_async(lambda: letters(settings, code="unknown_payment"))
        await reaches(
            settings,
            request_collection(settings, payment_id=payment_id, settlement_date=FAR_OFF),
            "scheduled",
        )

    replica.promote()
    async with processor(settings):
        await read_everything(settings)

    assert statuses(settings)[payment_id] == "scheduled"


async def test_a_batchs_cancel_is_known_before_any_request_is_read(settings, replica, monkeypatch):
    batch_id = new_id()
    replica.copy()
    async with processor(settings):
        cancel = BatchCancelRequested(merchant_id="demo", batch_id=batch_id)
        produce(settings, "payment-requested", to_json(cancel).encode())
        await eventually_async(lambda: query(settings, "select from processor.cancels"))
        await published(settings)

    replica.promote()
    monkeypatch.setattr("payonce.processor.service.start_consumer", lambda *_, **__: None)
    async with processor(settings) as process:
        await eventually_async(lambda: process.readiness["caught up"])
        assert query(settings, "select target_id::text from processor.cancels") == [(batch_id,)]


@pytest.mark.parametrize("change", [{"status": "awaiting_approval"}, {"connector": "wages"}])
async def test_a_processor_stops_at_a_snapshot_that_it_cannot_read_whole(settings, simulator, change):
    async with processor(settings):
        payment_id = request_collection(settings, settlement_date=FAR_OFF)
        await reaches(settings, payment_id, "scheduled")
    snapshot = stored(settings, payment_id)[0]
    newer = snapshot | {"version": 2, "step": snapshot["step"] | {"version": 2, "event": "due"}} | change
    produce(settings, "payment-status", json.dumps(newer).encode(), key=payment_id)

    with pytest.raises(Fatal, match=f"cannot be read .*{next(iter(change))}"):
        async with processor(settings) as process:
            await eventually_async(lambda: process.readiness["caught up"] or process.stopping.is_set())


@pytest.mark.parametrize("letter_is", ["on the topic", "in the outbox"])
async def test_a_letter_from_format_1_stops_a_repeat_and_not_a_correction(settings, letter_is):
    """The letter names no payment, and masks the digits in which the two requests differ."""
    refused = requested("KES", "collection", amount_minor=20_000_000, settlement_date=FAR_OFF)
    record = to_json(refused).encode()
    produce(settings, "payment-requested", record, key="one partition")
    [partition] = [number for number, end in Admin(settings.kafka).ends("payment-requested").items() if end]
    letter = DeadLetter(
        service="processor",
        origin={"topic": "payment-requested", "partition": partition, "offset": 0},
        code="invalid_record",
        cause="Refused by an earlier release",
        excerpt=excerpt_of(record),
        at=utc_now(),
    )
    if letter_is == "on the topic":
        produce(settings, "dead-letter", to_json(letter).encode())
    else:
        query(
            settings,
            "insert into processor.outbox (events) values (%s)",
            f"dead-letter\tkey\t{to_json(letter)}",
        )

    async with processor(settings):
        produce(settings, "payment-requested", record, key="one partition")
        await eventually_async(lambda: len(letters(settings)), equals=2)
        assert statuses(settings) == {}
        corrected = refused.model_copy(update={"amount_minor": 10_000_000})
        assert excerpt_of(to_json(corrected).encode()) == letter.excerpt
        produce(settings, "payment-requested", to_json(corrected).encode(), key="one partition")
        await reaches(settings, refused.payment_id, "scheduled")
