"""The conformance tests can fail. Each case puts one mistake into the example plug-in."""

import json
import secrets
import sys
from functools import partial

import pytest

from payonce.providers import conformance
from payonce.providers.conformance.harness import Harness
from payonce.providers.conformance.servers import CallbackReceiver, NetworkFault
from payonce.providers.interface import ForgedCallback, InvalidPayment, Limits
from payonce.providers.statements import StatementReader
from payonce.providers.transport import Transport
from payonce.runtime.errors import Outage
from payonce.schemas.evidence import Outcome
from payonce.schemas.requests import Counterparty, Kind
from tests.support.adapters import changed
from tests.upgrade.releases import REPOSITORY

# Only the code is imported. With no entry point, the other tests do not see a third provider.
sys.path.append(str(REPOSITORY / "examples/provider/src"))

from examplepay.callbacks import ExamplePayCallbacks as Callbacks
from examplepay.connector import ExamplePayConnector as Connector
from examplepay.session import ExamplePaySession as Session
from examplepay.simulator import Simulator
from examplepay.submit import ExamplePaySubmitter as Submitter


class Suite(conformance.ConformanceTests):
    counterparty = Counterparty(account="ex 1234 5678")
    callback_secrets = ("CALLBACK_SECRET",)


SUITE = Suite()


def broken_submission(fault):
    return partial(SUITE.test_a_broken_submission_is_reported_truthfully, fault=fault)


def misreads(reason, outcome):
    """Gives this outcome to every finding that has this reason."""

    def misread(finding):
        return changed(finding, outcome=outcome) if getattr(finding, "reason", None) == reason else finding

    async def mistake(original, *arguments, **named):
        result = await original(*arguments, **named)
        return list(map(misread, result)) if type(result) is list else misread(result)

    return mistake


async def raises_on_garbage(send, *arguments, **named):
    reply = await send(*arguments, **named)
    json.loads(getattr(reply, "body", "{}"))
    return reply


async def checks_the_lease_too_early(submit, self, payments, lease_holds):
    held = lease_holds()
    return await submit(self, payments, lambda: held)


async def returns_one_finding(submit, *arguments):
    return (await submit(*arguments))[:1]


async def reverses_the_findings(submit, *arguments):
    return (await submit(*arguments))[::-1]


async def retries_by_itself(submit, *arguments):
    findings = await submit(*arguments)
    return await submit(*arguments) if findings[0].outcome == "unknown" else findings


async def pays_when_asked(query, self, payment):
    await Submitter(self).submit_many([payment], lambda: True)
    return await query(self, payment)


async def hides_an_outage(listing, *arguments):
    try:
        async for line in listing(*arguments):
            yield line
    except Outage:
        return


def forgets_keys(take, self, request):
    """The provider is not idempotent after all."""
    self.money_moved("")
    self.payouts.clear()
    return take(self, request)


def sends_major_units(freeze, self, payment):
    return freeze(self, changed(payment, amount_minor=payment.amount_minor // 100))


def accepts_a_missing_signature(read, self, path, headers, body):
    return read(self, path, headers, body) if "signature" in headers else []


def never_checks_the_secret(read, self, path, headers, body):
    if len(headers.get("signature", "")) != 64:
        raise ForgedCallback
    return []


def gives(**fields):
    return lambda read, *arguments: [
        changed(evidence, **{name: make() for name, make in fields.items()}) for evidence in read(*arguments)
    ]


def repeats_the_account(read, self, request):
    try:
        return read(self, request)
    except InvalidPayment as error:
        raise InvalidPayment(error.code, error.field, f"{request.counterparty.account} is wrong.") from None


def keeps_changing_the_name(read, self, request):
    return changed(read(self, request), name=f"{request.counterparty.name}.")


def needs_the_api_key(make_reader, self):
    self.settings.required("api_key")
    return make_reader(self)


class ReadsAnythingAsEmpty(StatementReader):
    def accounts(self):
        return {}

    def read(self, content, name, own_accounts):
        return []


NOT_IDEMPOTENT = (Simulator, "take", forgets_keys)

# The mistake, the conformance test that must find it, what that test must say, and the methods to replace.
MISTAKES = {
    "a cut connection is not sent": (
        broken_submission(NetworkFault.CONNECTION_CUT),
        "Money moved .* said not_sent",
        (Transport, "send", misreads("connection_lost", Outcome.NOT_SENT)),
    ),
    "a timeout is not sent": (
        broken_submission(NetworkFault.NO_REPLY),
        "Money moved .* said not_sent",
        (Transport, "send", misreads("timeout", Outcome.NOT_SENT)),
    ),
    "a 5xx is a refusal": (
        broken_submission(NetworkFault.GATEWAY_ERROR),
        "Money moved .* said refused",
        (Submitter, "submit_many", misreads("provider_error", Outcome.REFUSED)),
    ),
    "garbage is a failure": (
        broken_submission(NetworkFault.GARBAGE),
        "must not fail a payment",
        (Submitter, "submit_many", misreads("unreadable", Outcome.FAILED)),
    ),
    "a lost request is a success": (
        broken_submission(NetworkFault.REQUEST_LOST),
        "No money moved .* said succeeded",
        (Transport, "send", misreads("connection_lost", Outcome.SUCCEEDED)),
    ),
    "garbage raises": (
        broken_submission(NetworkFault.GARBAGE),
        "must not raise",
        (Transport, "send", raises_on_garbage),
    ),
    "it retries by itself": (
        broken_submission(NetworkFault.CONNECTION_CUT),
        "Money moved 2 times",
        (Submitter, "submit_many", retries_by_itself),
        NOT_IDEMPOTENT,
    ),
    "a refused connection is a failure": (
        SUITE.test_a_refused_connection_is_not_sent,
        "Report not_sent",
        (Transport, "send", misreads("unreachable", Outcome.FAILED)),
    ),
    "the lease is checked too early": (
        SUITE.test_nothing_is_sent_after_the_lease_ends,
        "after the lease",
        (Submitter, "submit_many", checks_the_lease_too_early),
    ),
    "one finding for many payments": (
        SUITE.test_each_payment_is_paid_once_and_reported_as_paid,
        "one finding for each",
        (Submitter, "submit_many", returns_one_finding),
    ),
    "findings in the wrong order": (
        SUITE.test_each_payment_is_paid_once_and_reported_as_paid,
        "reported the wrong amount",
        (Submitter, "submit_many", reverses_the_findings),
    ),
    "the wrong units": (
        SUITE.test_each_payment_is_paid_once_and_reported_as_paid,
        "wrong amount moved",
        (Submitter, "freeze", sends_major_units),
    ),
    "a declined payment is a success": (
        SUITE.test_a_declined_payment_fails_and_the_others_are_paid,
        "said succeeded",
        (Session, "query", misreads("declined", Outcome.SUCCEEDED)),
    ),
    "a false promise of idempotency": (
        SUITE.test_an_idempotent_resend_pays_once,
        "Money moved 2 times",
        NOT_IDEMPOTENT,
    ),
    "a query pays": (
        SUITE.test_not_found_is_not_a_failure,
        "A query moved money",
        (Session, "query", pays_when_asked),
    ),
    "not found is a failure": (
        SUITE.test_not_found_is_not_a_failure,
        "as unknown",
        (Session, "query", misreads("not_found", Outcome.FAILED)),
    ),
    "a query's 5xx is a failure": (
        partial(SUITE.test_a_broken_query_settles_nothing, fault=NetworkFault.SERVER_ERROR),
        "broken query reported failed",
        (Session, "query", misreads("provider_error", Outcome.FAILED)),
    ),
    "a listing stops short": (
        SUITE.test_a_listing_is_complete_or_raises_outage,
        "or raise Outage",
        (Session, "recorded_payments", hides_an_outage),
    ),
    "a missing signature is accepted": (
        SUITE.test_a_forged_callback_is_refused,
        "forged callback was accepted",
        (Callbacks, "read_callback", accepts_a_missing_signature),
    ),
    "any signature is accepted": (
        SUITE.test_a_forged_callback_is_refused,
        "forged callback was accepted",
        (Callbacks, "read_callback", never_checks_the_secret),
    ),
    "a callback names the provider": (
        SUITE.test_a_genuine_callback_names_its_connector,
        "must name the connector",
        (Callbacks, "read_callback", gives(connector=lambda: "examplepay")),
    ),
    "a random evidence id": (
        SUITE.test_a_repeated_callback_gives_the_same_evidence,
        "Derive evidence_id",
        (Callbacks, "read_callback", gives(evidence_id=secrets.token_hex)),
    ),
    "ingest needs the API key": (
        SUITE.test_ingest_needs_no_credential_that_can_spend,
        "Ingest could not start",
        (Connector, "callback_reader", needs_the_api_key),
    ),
    "an error repeats the account": (
        SUITE.test_an_error_does_not_repeat_the_account,
        "repeats the account",
        (Connector, "read_counterparty", repeats_the_account),
    ),
    "the spelling keeps changing": (
        SUITE.test_an_account_has_one_normal_spelling,
        "not stable",
        (Connector, "read_counterparty", keeps_changing_the_name),
    ),
    "a secret is part of the account": (
        SUITE.test_a_changed_secret_keeps_the_account_digest,
        "Keep secrets out",
        (Connector, "account", lambda _, self, kind: [self.settings.required("api_key")]),
    ),
    "an invented currency": (
        SUITE.test_every_currency_is_real_and_has_usable_limits,
        "ZZZ is not an ISO 4217 currency",
        (Connector, "supported", lambda _, self: {"ZZZ": {Kind.PAYOUT: Limits(1, 100)}}),
    ),
}


def expect_failure(conformance_test, complaint):
    with Simulator() as simulator, CallbackReceiver() as receiver:
        running = conformance.RunningSimulator(
            simulator.url,
            simulator.settings,
            lambda payment: simulator.money_moved(payment.payment_id),
            lambda payment: simulator.to_decline.add(payment.payment_id),
        )
        harness = Harness("examplepay", Connector, running, receiver, SUITE.counterparty_for, None)
        with harness, pytest.raises(AssertionError, match=complaint):
            conformance_test(harness)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_conformance_tests_find_the_mistake(mistake, monkeypatch):
    conformance_test, complaint, *replacements = MISTAKES[mistake]
    for owner, name, replacement in replacements:
        wrong = partial(replacement, getattr(owner, name))
        monkeypatch.setattr(owner, name, lambda *arguments, wrong=wrong, **named: wrong(*arguments, **named))
    expect_failure(conformance_test, complaint)


def test_the_conformance_tests_find_a_statement_reader_that_takes_garbage(monkeypatch):
    monkeypatch.setattr(Connector, "statement_reader_class", f"{__name__}:ReadsAnythingAsEmpty")
    expect_failure(SUITE.test_the_statement_reader_needs_no_secret_and_refuses_garbage, "Raise Fatal")


def test_the_conformance_tests_refuse_a_provider_that_is_not_on_this_machine():
    real = conformance.RunningSimulator("https://bank.invalid", {}, lambda payment: [])
    with pytest.raises(ValueError, match="on this machine"):
        Harness("examplepay", Connector, real, None, SUITE.counterparty_for, None)
