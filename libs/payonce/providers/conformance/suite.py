"""The conformance tests. Each checks something that the processor, recovery or ingest relies on."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from pkgutil import resolve_name
from typing import Any, ClassVar

import httpx
import pytest

from payonce.providers.conformance.harness import Harness, RunningSimulator, reference_in
from payonce.providers.conformance.servers import CallbackReceiver, HttpRequest, NetworkFault, closed_port
from payonce.providers.interface import (
    AnyConnector,
    ForgedCallback,
    InvalidPayment,
    RecordedPayment,
    RecordKeeper,
)
from payonce.providers.registry import installed_providers
from payonce.providers.statements import StatementReader
from payonce.runtime.errors import Fatal, Outage
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Finding, Outcome
from payonce.schemas.money import MAX_AMOUNT_MINOR, decimals
from payonce.schemas.payments import Payment
from payonce.schemas.requests import Counterparty, Kind

# After any of these, Payonce sends the payment again or gives the money back to the wallet.
_NOTHING_MOVED = {Outcome.NOT_SENT, Outcome.REFUSED, Outcome.FAILED}
_SHORT_TIMEOUT_SECONDS = 0.5
_ODD_ACCOUNTS = (
    "no such account!",
    "8" * 140,
    "+999 5550 1234 567",
    "9.87654E+11",
    "\u0661\u0662\u0663\u0664\u0665\u0666\u0667\u0668\u0669",
    "../../%00{0}'\"",
)

every_fault = pytest.mark.parametrize("fault", NetworkFault, ids=str)


class ConformanceTests:
    """Subclass this under a name that begins with `Test`, and give the subclass a `simulator` fixture."""

    provider: ClassVar[str]  # the name of the plug-in's entry point
    counterparty: ClassVar[Counterparty]  # an account that the simulator pays and collects from
    # The secrets that ingest gets, such as "CALLBACK_SECRET". Every other secret is kept from it.
    callback_secrets: ClassVar[Collection[str]] = ()

    @pytest.fixture
    def simulator(self) -> RunningSimulator:
        """Override this. The simulator must send its callbacks to the fixture `public_url`."""
        raise NotImplementedError("Give your test class a fixture called simulator.")

    @pytest.fixture
    def database_url(self) -> str | None:
        """If the plug-in uses Postgres, override this with the URL of a migrated database."""
        return None

    def counterparty_for(self, currency: str, kind: Kind) -> Counterparty:
        """Override this if one account does not suit every currency and kind."""
        return self.counterparty

    def connector_class(self) -> type[AnyConnector]:
        installed = installed_providers()
        assert self.provider in installed, f"No entry point is called {self.provider}. Install the package."
        return installed[self.provider]

    @pytest.fixture(scope="class")
    @classmethod
    def callback_receiver(cls) -> Iterator[CallbackReceiver]:
        with CallbackReceiver() as receiver:
            yield receiver

    @pytest.fixture(scope="class")
    @classmethod
    def public_url(cls, callback_receiver: CallbackReceiver) -> str:
        """Stands for PAYONCE_PUBLIC_URL."""
        return callback_receiver.url

    @pytest.fixture
    def harness(
        self, simulator: RunningSimulator, callback_receiver: CallbackReceiver, database_url: str | None
    ) -> Iterator[Harness]:
        connector_class, counterparty_for = self.connector_class(), self.counterparty_for
        with Harness(
            self.provider, connector_class, simulator, callback_receiver, counterparty_for, database_url
        ) as harness:
            yield harness

    # The connector

    def test_every_currency_is_real_and_has_usable_limits(self, harness: Harness) -> None:
        assert harness.payment_types(), "The connector takes no payment."
        assert harness.connector.payments_per_submission >= 1
        for currency, by_kind in harness.connector.supported().items():
            try:
                decimals(currency)
            except ValueError as error:
                raise AssertionError(f"{error}.") from None
            assert Kind.COLLECTION in by_kind or Kind.REFUND not in by_kind, "A refund needs a collection."
            for limits in by_kind.values():
                assert 1 <= limits.step <= limits.most <= MAX_AMOUNT_MINOR, f"Check the limits of {currency}."
                assert 1 <= limits.least <= limits.most, f"Check the limits of {currency}."

    def test_an_account_has_one_normal_spelling(self, harness: Harness) -> None:
        """Ingest and the processor both read it. If they differed, a retry would look like a conflict."""
        for currency, kind in harness.payment_types():
            request = harness.new_request(currency, kind)
            normal = harness.connector.read_counterparty(request)
            for given in (request, request.model_copy(update={"counterparty": normal})):
                assert harness.connector.read_counterparty(given) == normal, "The spelling is not stable."

    def test_an_error_does_not_repeat_the_account(self, harness: Harness) -> None:
        for currency, kind in harness.payment_types():
            request = harness.new_request(currency, kind)
            good = request.counterparty
            accounts = (*_ODD_ACCOUNTS, f"{good.account}!", good.account * 2)
            odd = [good.model_copy(update={"account": account[:140]}) for account in accounts]
            odd += [Counterparty(account=good.account), good.model_copy(update={"routing_number": "x"})]
            for counterparty in odd:
                try:
                    harness.connector.read_counterparty(
                        request.model_copy(update={"counterparty": counterparty})
                    )
                except InvalidPayment as error:
                    for account in (counterparty.account, good.account):
                        assert account not in str(error), "The error repeats the account, and it is logged."
                except Exception as error:
                    raise AssertionError("read_counterparty may raise only InvalidPayment.") from error

    def test_a_changed_secret_keeps_the_account_digest(self, harness: Harness) -> None:
        """Otherwise every unresolved payment would be stranded when a key is replaced."""
        changed = harness.make_connector(_other_secrets(harness, harness.secrets()))
        assert changed.account_digests == harness.connector.account_digests, "Keep secrets out of account()."
        assert changed.receipt_scope == harness.connector.receipt_scope, "Keep secrets out of receipt_scope."

    def test_the_connector_works_with_no_settings(self, harness: Harness) -> None:
        """Payonce makes a connector for an installed provider even if nobody has configured it."""
        unused = harness.make_connector(without={*harness.simulator.settings, "BASE_URL", "PROVIDER"})
        assert not unused.configured, "BASE_URL must have no default, so that real money is always a choice."
        assert unused.limits and unused.account_digests and unused.receipt_scope
        unused.callback_reader()

    def test_ingest_needs_no_credential_that_can_spend(self, harness: Harness) -> None:
        try:
            in_ingest = harness.make_connector(without=harness.secrets() - set(self.callback_secrets))
            in_ingest.callback_reader()
        except Fatal as error:
            raise AssertionError(f"Ingest could not start: {error}") from error
        assert in_ingest.limits == harness.connector.limits
        assert in_ingest.account_digests == harness.connector.account_digests
        for currency, kind in harness.payment_types():
            request = harness.new_request(currency, kind)
            assert in_ingest.read_counterparty(request) == harness.connector.read_counterparty(request)
            payment = harness.new_payment(currency, kind)
            with suppress(Fatal):
                harness.open(in_ingest).submit([payment])
            assert not harness.money_moved(payment), "The settings that ingest holds can move money."
        for callback in _pay_and_collect_callbacks(harness):
            harness.read_callback(in_ingest, callback)

    # Submissions

    def test_each_payment_is_paid_once_and_reported_as_paid(self, harness: Harness) -> None:
        for currency, kind in harness.payment_types():
            payments = harness.new_submission(currency, kind)
            for payment, reply in zip(payments, harness.session.submit(payments), strict=True):
                findings = harness.follow(payment, reply)
                _check_against_the_simulator(harness, payment, findings)
                assert reply.outcome in (Outcome.ACKNOWLEDGED, Outcome.SUCCEEDED), (
                    f"It was not taken: {reply}"
                )
                assert Outcome.SUCCEEDED in _outcomes(findings), "Nothing reported that the payment was paid."

    def test_a_declined_payment_fails_and_the_others_are_paid(self, harness: Harness) -> None:
        if harness.simulator.decline is None:
            pytest.skip("The simulator was given no way to decline a payment.")
        for currency, kind in harness.payment_types():
            payments = harness.new_submission(currency, kind)
            harness.simulator.decline(payments[0])
            for payment, reply in zip(payments, harness.session.submit(payments), strict=True):
                findings = harness.follow(payment, reply)
                _check_against_the_simulator(harness, payment, findings)
                expected = Outcome.FAILED if payment is payments[0] else Outcome.SUCCEEDED
                assert expected in _outcomes(findings), f"Nothing reported that the payment {expected}."

    def test_nothing_is_sent_after_the_lease_ends(self, harness: Harness) -> None:
        """By then, another copy of the processor may have taken the payment over."""
        for currency, kind in harness.payment_types():
            payments = harness.new_submission(currency, kind)
            # A new session must wait for a connection, so the lease ends before it can write.
            findings = harness.open(harness.connector).submit_as_lease_ends(payments)
            findings += harness.session.submit(payments, lambda: False)
            assert not any(map(harness.money_moved, payments)), "Money moved after the lease had ended."
            assert _outcomes(findings) == {Outcome.NOT_SENT}, "Report not_sent when the lease has ended."

    def test_a_refused_connection_is_not_sent(self, harness: Harness) -> None:
        """Otherwise a short outage would fail every payment, or make a case of it."""
        with closed_port() as url:
            session = harness.open(harness.make_connector({"BASE_URL": url}))
            for currency, kind in harness.payment_types():
                findings = session.submit(harness.new_submission(currency, kind))
                assert _outcomes(findings) == {Outcome.NOT_SENT}, "Report not_sent if no connection was made."

    @every_fault
    def test_a_broken_submission_is_reported_truthfully(self, harness: Harness, fault: NetworkFault) -> None:
        session = harness.session
        if fault is NetworkFault.NO_REPLY:
            session = harness.open(harness.connector, _SHORT_TIMEOUT_SECONDS)
        for currency, kind in harness.payment_types():
            session.submit(harness.new_submission(currency, kind))  # fetches a token, and opens a connection
            # A submission may make several requests. Each of them is broken in turn.
            for position in count():
                payments = harness.new_submission(currency, kind)
                with harness.proxy.breaking(fault, position) as planned:
                    replies = session.submit(payments)
                if not planned.happened:
                    # On a busy machine, the short timeout can pass before the request reaches the proxy.
                    assert position > 0 or session is not harness.session, "The plug-in must call BASE_URL."
                    break
                for payment, reply in zip(payments, replies, strict=True):
                    assert reply.outcome is not Outcome.FAILED, "A network fault must not fail a payment."
                    paid, findings = harness.money_moved(payment), harness.follow(payment, reply)
                    _check_against_the_simulator(harness, payment, findings)
                    if paid and findings != [reply]:
                        assert Outcome.SUCCEEDED in _outcomes(findings), "No callback or query found it paid."

    def test_an_idempotent_resend_pays_once(self, harness: Harness) -> None:
        if harness.connector.idempotency_window is None:
            pytest.skip("The provider is not idempotent, so Payonce never resends after a lost reply.")
        for currency, kind in harness.payment_types():
            payments = harness.new_submission(currency, kind)
            first_replies = harness.session.submit(payments)
            # Another copy makes the resend, and it may group the payments in another way.
            other_copy = harness.open(harness.connector)
            for payment, first in zip(payments, first_replies, strict=True):
                again = payment.model_copy(update={"attempt": 2, "tries": 2, "open_attempts": (1, 2)})
                [reply] = other_copy.submit([again])
                _check_against_the_simulator(harness, again, [first, *harness.follow(again, reply)])
                assert harness.money_moved(payment), "The payment was not paid."

    # Queries

    def test_a_query_finds_a_paid_payment_and_moves_no_money(self, harness: Harness) -> None:
        for currency, kind in harness.payment_types():
            payment, reference = _pay(harness, currency, kind)
            # With no reference, it is as if the reply and the callback had both been lost.
            for known in (reference, None):
                answers = harness.ask(payment, known)
                _check_against_the_simulator(harness, payment, answers)
                if answers:
                    assert Outcome.SUCCEEDED in _outcomes(answers), "The query did not find the payment."

    def test_not_found_is_not_a_failure(self, harness: Harness) -> None:
        """The request may still be on its way to the provider."""
        for currency, kind in harness.payment_types():
            never_sent = harness.new_payment(currency, kind)
            for reference in (None, "never-issued"):
                answers = harness.ask(never_sent, reference)
                assert not harness.money_moved(never_sent), "A query moved money."
                assert _outcomes(answers) <= {Outcome.UNKNOWN}, 'Report "not found" as unknown.'

    @every_fault
    def test_a_broken_query_settles_nothing(self, harness: Harness, fault: NetworkFault) -> None:
        session = harness.session
        if fault is NetworkFault.NO_REPLY:
            session = harness.open(harness.connector, _SHORT_TIMEOUT_SECONDS / 2)
        for currency, kind in harness.payment_types():
            payment, reference = _pay(harness, currency, kind)
            never_sent = harness.new_payment(currency, kind)
            for asked, false_outcome in ((payment, Outcome.FAILED), (never_sent, Outcome.SUCCEEDED)):
                known = reference if asked is payment else "never-issued"
                with harness.proxy.breaking(fault):
                    answer = session.query(asked.model_copy(update={"provider_reference": known}))
                assert answer.outcome is not false_outcome, f"A broken query reported {false_outcome}."

    def test_a_listing_is_complete_or_raises_outage(self, harness: Harness) -> None:
        keeper = harness.session.session
        if not isinstance(keeper, RecordKeeper):
            pytest.skip("The session cannot list the provider's record.")
        since = utc_now() - timedelta(seconds=1)
        payments = [_pay(harness, currency, kind)[0] for currency, kind in harness.payment_types()]

        async def listing() -> list[RecordedPayment]:
            return [line async for line in keeper.recorded_payments(since, utc_now() + timedelta(hours=1))]

        def check(lines: Sequence[RecordedPayment]) -> None:
            for payment in payments:
                listed = [
                    (line.currency, line.finding.amount_minor, line.finding.outcome)
                    for line in lines
                    if line.payment_id == payment.payment_id
                ]
                expected = [(payment.currency, payment.amount_minor, Outcome.SUCCEEDED)]
                assert listed == expected, "The listing must show each payment once, or raise Outage."

        check(harness.run(listing()))
        for fault in (NetworkFault.SERVER_ERROR, NetworkFault.GARBAGE, NetworkFault.HALF_A_REPLY):
            with harness.proxy.breaking(fault), suppress(Outage):
                check(harness.run(listing()))

    # Callbacks

    def test_a_genuine_callback_names_its_connector(self, harness: Harness) -> None:
        callbacks = _require_callbacks(harness)
        results = [result for one in callbacks for result in harness.read_callback(harness.connector, one)]
        assert {result.connector for result in results} == {harness.connector.name}

        second = harness.make_connector(name="second")
        assert second.callback_name != harness.connector.callback_name, "Two connectors share a callback URL."
        assert re.fullmatch(r"[\w.~-]+", second.callback_name), "callback_name must be one part of a URL."
        for callback in callbacks:
            with suppress(ForgedCallback):  # the connector's name may be part of what is signed
                names = {result.connector for result in harness.read_callback(second, callback)}
                assert names <= {"second"}, "A callback must name the connector, and not the provider."

    def test_a_repeated_callback_gives_the_same_evidence(self, harness: Harness) -> None:
        for callback in _require_callbacks(harness):
            first, second = (harness.read_callback(harness.connector, callback) for _ in range(2))
            for one, other in zip(first, second, strict=True):
                if isinstance(one, Evidence) and isinstance(other, Evidence):
                    assert one.evidence_id == other.evidence_id, "Derive evidence_id from the callback."

    def test_a_forged_callback_is_refused(self, harness: Harness) -> None:
        other_secrets = harness.make_connector(_other_secrets(harness, self.callback_secrets))
        root = f"/callbacks/{harness.connector.callback_name}"
        for genuine in _require_callbacks(harness):
            odd_headers = httpx.Headers(dict.fromkeys(genuine.headers, "\xe9"), encoding="latin-1")
            forgeries = [
                (other_secrets, genuine),  # to this connector, it was made with the wrong secret
                (harness.connector, replace(genuine, path=root, headers=httpx.Headers())),
                (harness.connector, replace(genuine, path=f"{root}/\xe9/1/x", headers=odd_headers)),
            ]
            for connector, forged in forgeries:
                with suppress(ForgedCallback):
                    results = harness.read_callback(connector, forged)
                    # A provider that signs nothing may still send notices, because they only cause a query.
                    proves_something = any(isinstance(result, Evidence) for result in results)
                    assert not (self.callback_secrets or proves_something), "A forged callback was accepted."

    def test_an_unreadable_callback_settles_nothing(self, harness: Harness) -> None:
        for genuine in _require_callbacks(harness):
            for body in (b"", b"{}", b"[1]", b"\xff\x00", genuine.body[: len(genuine.body) // 2]):
                with suppress(ForgedCallback):
                    results = harness.read_callback(harness.connector, replace(genuine, body=body))
                    evidence = [result for result in results if isinstance(result, Evidence)]
                    assert _outcomes(evidence) <= {Outcome.UNKNOWN}, "Report an unreadable body as unknown."

    # Statements

    def test_the_statement_reader_needs_no_secret_and_refuses_garbage(self, harness: Harness) -> None:
        """A file that was read as an empty statement would make paid payments look unpaid."""
        in_console = harness.make_connector(without=harness.secrets())
        if in_console.statement_reader_class is None:
            pytest.skip("The provider has no statement reader.")
        reader: StatementReader[Any] = resolve_name(in_console.statement_reader_class)(in_console)
        accounts = reader.accounts()
        for content in (b"", b"\xff\x00\x01", b"not,a\nstatement,at all\n"):
            with suppress(Fatal):
                reader.read(content, "upload", accounts)
                raise AssertionError("Raise Fatal for a file that is not a statement.")


def _check_against_the_simulator(harness: Harness, payment: Payment, findings: Sequence[Finding]) -> None:
    """Compares what the plug-in said about one payment with what really happened."""
    moved, said = harness.money_moved(payment), _outcomes(findings)
    what = f"a {payment.kind} in {payment.currency}"
    assert len(moved) <= 1, f"Money moved {len(moved)} times for {what}."
    if not moved:
        assert Outcome.SUCCEEDED not in said, f"No money moved for {what}, but the plug-in said succeeded."
        return
    assert moved == [payment.amount_minor], f"The wrong amount moved for {what}."
    untrue = ", ".join(sorted(said & _NOTHING_MOVED))
    assert not untrue, f"Money moved for {what}, but the plug-in said {untrue}."
    amounts = {finding.amount_minor for finding in findings} - {None}
    assert amounts <= {payment.amount_minor}, f"The plug-in reported the wrong amount for {what}."
    references = {finding.provider_reference for finding in findings} - {None}
    receipts = {finding.receipt for finding in findings} - {None}
    assert len(references) <= 1, f"The plug-in reported several provider references for {what}."
    assert len(receipts) <= 1, f"The plug-in reported several receipts for {what}."
    assert payment.original_receipt not in receipts, "A refund must not report its collection's receipt."


def _pay(harness: Harness, currency: str, kind: Kind) -> tuple[Payment, str | None]:
    """Returns a payment that has been paid, and its provider reference."""
    payment = harness.new_payment(currency, kind)
    findings = [*harness.session.submit([payment]), *harness.called_back(payment)]
    assert harness.money_moved(payment), f"The simulator did not pay: {findings}"
    return payment, reference_in(findings)


def _pay_and_collect_callbacks(harness: Harness) -> list[HttpRequest]:
    for currency, kind in harness.payment_types():
        _pay(harness, currency, kind)
    return list(harness.receiver.requests)


def _require_callbacks(harness: Harness) -> list[HttpRequest]:
    if harness.connector.callback_reader() is None:
        pytest.skip("The connector reads no callbacks.")
    callbacks = _pay_and_collect_callbacks(harness)
    assert callbacks, "The connector has a callback reader, but the simulator sent no callback to public_url."
    return callbacks


def _other_secrets(harness: Harness, names: Collection[str]) -> dict[str, str]:
    """Changes one character of each, in the middle, so that a secret keeps its length and its prefix."""
    changed = {}
    for name in names:
        secret = harness.connector.settings.required(name.lower())
        middle = len(secret) // 2
        changed[name] = secret[:middle] + ("b" if secret[middle] == "a" else "a") + secret[middle + 1 :]
    return changed


def _outcomes(findings: Sequence[Finding]) -> set[Outcome]:
    return {finding.outcome for finding in findings}
