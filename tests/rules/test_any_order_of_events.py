"""The pure rules against a model provider, with everything late, repeated or lost.

The provider keeps its own record of the money it moved, and is truthful but for the odd wrong
amount. Operators may be wrong. The numbered rules are those of docs/guarantees.md.
"""

import random
from datetime import timedelta

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from payonce.processor.rules import lifecycle
from payonce.processor.rules.judge import judge
from payonce.recovery.rules import cases
from payonce.recovery.rules.checks import Check, plan
from payonce.schemas.evidence import Decision, Evidence
from payonce.schemas.payments import FINAL, Payment
from tests.support.rules import NOW, POLICY, WINDOW, admitted, claim, escalation, evidence

SCHEDULE = [30]
SUBMITS = ["not_sent", *["refused"] * 3, "invalid", "lost", "lost", "taken", "taken", "taken_quietly"]


class ModelProvider:
    """One transfer for each request that it takes or, if idempotent, for each key within its window."""

    def __init__(self, idempotent):
        self.idempotent = idempotent
        self.transfers = {}  # by reference: "acknowledged", "succeeded", "failed" or "refused"
        self.references = {}  # by attempt
        self._key = None

    def replays_at(self, moment):
        return self._key and moment < self._key["until"]

    def take(self, claimed, now):
        if self.replays_at(now):
            assert claimed.submission == self._key["bytes"], "rule 2: one key, other bytes"
            reference = self._key["reference"]
        else:
            assert not self.live, "rule 2: sent again while an earlier attempt may move money"
            reference = f"ref-{claimed.attempt}"
            self.transfers[reference] = "acknowledged"
            if self.idempotent:
                self._key = {"reference": reference, "bytes": claimed.submission, "until": now + WINDOW}
        self.references[claimed.attempt] = reference
        return reference

    @property
    def live(self):
        return [one for one, state in self.transfers.items() if state in ("acknowledged", "succeeded")]

    def about(self, reference):
        state = self.transfers[reference]
        receipt = f"receipt-{reference}" if state == "succeeded" and not self.idempotent else None
        return {"outcome": state, "provider_reference": reference, "receipt": receipt}


class OnePayment(RuleBasedStateMachine):
    """Hypothesis picks each step's event from those that can happen, and a seed for its details."""

    @initialize(rail=st.sampled_from(["bank", "b2c", "push"]), refusals=st.sampled_from([0, 0, 0, 3, 4]))
    def admit(self, rail, refusals):
        self.now, self.payment = NOW, admitted(rail, payment_id="c9a4f3de-8e0b-4a57-b7c3-2d5e6f708192")
        self.provider = ModelProvider(idempotent=rail == "bank")
        self.calls = []  # claims whose holders have yet to call
        self.unread, self.read = [], []
        self.check = self.case = None
        self.tries = 0
        self.told_of_success = self.person_decided = False
        self.random = random.Random(0)
        self.record(lifecycle.fund(self.payment, None, self.now))
        for _ in range(refusals):  # a head start, or few runs would reach the last try
            self.claim()
            self.call("refused")
            self.deliver()

    @rule(seed=st.integers(0, 2**32))
    def something_happens(self, seed):
        self.random = random.Random(f"{seed} {self.now} {self.payment.version} {len(self.read)}")
        possible = [
            (self.claim, 6 * (self.payment.status == "ready")),
            (self.call, 4 * bool(self.calls)),
            (self.settle, 1 * ("acknowledged" in self.provider.transfers.values())),
            (self.deliver, 3 * bool(self.unread)),
            (self.deliver_again, 1 * bool(self.read)),
            (self.fire_timer, 2 * bool(self.payment.due_at)),
            (self.recover, 4 * bool(self.check)),
            (self.operate, 6 * self.has_open_case),
            (self.report, 0.5 * bool(self.provider.references)),
            (self.contradict, 0.2),
            (self.cancel, 0.2),
            (self.wait_for_hours, 3 if self.payment.status == "ready" and self.provider.live else 0.2),
        ]
        self.random.choices(*zip(*possible, strict=True))[0]()
        self.now += timedelta(seconds=1)

    @property
    def has_open_case(self):
        return bool(self.case and self.case.status == "open")

    def claim(self):
        self.now = max(self.now, self.payment.due_at)
        self.record(claim(self.payment, self.now))
        if self.payment.status == "submitting":
            safe = not self.provider.live or self.provider.replays_at(self.payment.due_at)
            assert safe, "rule 2: a claim that could pay again"
            self.calls.append(self.payment)

    def call(self, how=None):
        claimed = self.calls.pop(self.random.randrange(len(self.calls)))
        how = "not_sent" if self.now >= claimed.due_at else how or self.random.choice(SUBMITS)
        self.tries += how != "not_sent"
        assert self.tries <= 5, "rule 2: a sixth try"
        reply = {
            "outcome": {"invalid": "failed", "lost": "unknown", "taken_quietly": "unknown"}.get(how, how)
        }
        if how.startswith("taken"):
            reference = self.provider.take(claimed, self.now)
            reply = self.provider.about(reference) if how == "taken" else reply
        if self.random.random() < 0.85 or how == "refused":  # or else the holder died
            self.unread.append(evidence(claimed, "reply", **reply))

    def settle(self):
        attempt, reference = list(self.provider.references.items())[-1]
        endings = ["succeeded", "succeeded", "failed", *([] if self.provider.idempotent else ["refused"])]
        self.provider.transfers[reference] = self.random.choice(endings)
        if self.random.random() < 0.6:
            self.report(attempt)

    def report(self, attempt=None):
        attempt = attempt or self.random.choice(list(self.provider.references))
        said = self.provider.about(self.provider.references[attempt])
        if self.provider.idempotent:  # its webhook only prompts a query
            self.ask()
        else:
            said["outcome"] = said["outcome"].replace("acknowledged", "unknown")
            said["amount_minor"] = self.payment.amount_minor
            self.unread.append(evidence(self.payment, "callback", attempt=attempt, **said))

    def ask(self):
        references = self.provider.references
        attempt = max(references, default=0) if self.provider.idempotent else self.payment.attempt
        found = attempt in references and self.random.random() < 0.6
        said = self.provider.about(references[attempt]) if found else {"outcome": "unknown"}
        self.unread.append(evidence(self.payment, "query", **said))

    def contradict(self):
        self.unread.append(evidence(self.payment, "callback", "succeeded", amount_minor=1))

    def cancel(self):
        self.record(lifecycle.cancel(self.payment, self.now))

    def wait_for_hours(self):
        self.now += 2 * WINDOW

    def fire_timer(self):
        self.now = max(self.now, self.payment.due_at)
        self.record(lifecycle.wake(self.payment, self.now, POLICY))

    def recover(self):
        check, self.now = self.check, max(self.now, self.check.due_at)
        can_ask = self.payment.kind == "payout" or bool(self.payment.provider_reference)
        planned = plan(check, self.payment, can_ask, SCHEDULE, self.now)
        self.check = planned.due_at and Check(check.attempt, planned.done, planned.due_at)
        if planned.ask:
            self.ask()
        if planned.escalate:
            self.unread.append(escalation(self.payment, attempt=check.attempt, reason=planned.escalate))

    def operate(self):
        if not self.case.proposal:
            wish = {"outcome": self.random.choice(self.case.outcomes), "evidence": "A guess"}
            receipt = self.random.choice([None, "mistyped"])
            self.case = cases.propose(self.case, "ann", self.now, receipt=receipt, **wish)
        elif not self.case.proposal.approved_by:
            self.case = cases.approve(self.case, "bob", self.now)
            self.unread.append(cases.decision_of(self.case))

    def deliver(self):
        result, before = self.unread.pop(self.random.randrange(len(self.unread))), self.payment
        self.read.append(result)
        ruling = judge(before, result, self.now, POLICY)
        if isinstance(result, Decision) and isinstance(ruling, Payment):
            assert result.payment_version == before.version, "rule 4: a stale decision held"
            self.person_decided = True
            self.tries = 0 if result.verdict == "resend" else self.tries
        if isinstance(result, Evidence) and result.outcome == "succeeded":
            if result.amount_minor not in (None, before.amount_minor):
                assert getattr(ruling, "status", None) in (before.status, "escalated"), (
                    "rule 5: a lie counted"
                )
            # In a dispute, an answer with no amount is left to a person.
            elif result.amount_minor or before.status in FINAL or not before.disputes:
                self.told_of_success = True
        self.record(ruling)
        again = judge(self.payment, result, self.now, POLICY)
        assert not isinstance(again, Payment), "rule 8: a repeat changed the payment"

    def deliver_again(self):
        """With no memory of its id, as after a restore. It may teach more now, and must break no rule."""
        self.unread.append(self.random.choice(self.read))

    def record(self, after):
        before = self.payment
        if isinstance(after, Payment):
            self.payment = Payment.model_validate_json(after.model_dump_json())
            self.check_step(before, after)
            if needed := lifecycle.recovery_needed(before, after, POLICY):
                self.check = Check(needed.attempt, 0, needed.ask_at)
            self.follow(after)
        self.check_state()

    def follow(self, payment):
        disputed = self.has_open_case and self.case.disputed
        if payment.has_case:
            self.case = cases.follow(self.case, payment, self.now) or self.case
        if payment.step.dispute or (disputed and payment.step.event != "decision"):
            assert self.has_open_case, "rule 5: a contradiction is in no open case"
        assert not self.case or not cases.follow(self.case, payment, self.now), "rule 8: a snapshot twice"

    def check_step(self, before, after):
        decided = after.step.event == "decision"
        assert after.version == before.version + 1
        if before.status == "escalated" and not decided:
            assert after.status in FINAL | {"escalated"}, "rule 2: a case went back to work unasked"
        if before.status in FINAL and after.status != before.status and not decided:
            assert after.status == "succeeded", "rule 5: a final status was undone"
            assert after.step.dispute, "rule 5: a failure was overturned unseen"
        if after.status in ("failed", "cancelled") and not self.person_decided:
            assert not self.provider.live, "rule 1: failed, and money moved or yet may"
            waiting = [call for call in self.calls if self.now < call.due_at]
            assert not waiting or self.provider.idempotent, "rule 1: failed under a call in flight"

    def check_state(self):
        payment = self.payment
        if self.told_of_success:
            assert (payment.status, payment.proven) == ("succeeded", True), "rule 5: a success is not booked"
        if payment.status == "succeeded" and not self.person_decided:
            assert "succeeded" in self.provider.transfers.values(), "rule 4: a success without evidence"
        if payment.status == "escalated":
            assert self.has_open_case, "rule 6: escalated, with no case"
        elif payment.status not in FINAL:
            handed_over = any(
                one.type == "recovery.escalation" and one.attempt == payment.attempt for one in self.unread
            )
            checked = self.check and self.check.attempt == payment.attempt
            assert payment.due_at or checked or handed_over, "rule 6: no owner"
        if self.has_open_case and self.case.proposal and self.case.proposal.approved_by:
            assert any(isinstance(one, Decision) for one in self.unread), "rule 6: a case is stuck"


def test_no_order_of_events_breaks_a_rule():
    run_state_machine_as_test(
        OnePayment,
        settings=settings(
            max_examples=500,
            stateful_step_count=40,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
