"""Which rows are sent, and under which ids."""

from collections import Counter
from dataclasses import asdict, replace
from itertools import combinations, product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from payonce.cli.send.plan import Action, EarlierPayment, Payout, batch_id_of, plan
from payonce.schemas.payments import Status

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

BATCH = batch_id_of("demo", "June")
ANN = Payout(row=2, currency="KES", account="254711000001", amount_minor=1000, name="Ann")
BOB = replace(ANN, row=3, account="254711000002", name="Bob")
ANN_1 = replace(ANN, reference="A1")
NEW_PHONE = "254722000000"


def admit(payments, steps, status="succeeded"):
    """As the processor does: the first request for an id wins."""
    payments = dict(payments)
    for step in steps:
        content = {k: v for k, v in asdict(step.payout).items() if k not in ("row", "given_id")}
        if step.sends:
            payments.setdefault(
                step.payment_id, EarlierPayment(**content, payment_id=step.payment_id, status=status)
            )
    return payments


def after(*rows, status="succeeded"):
    return admit({}, plan(BATCH, rows, {}), status)


def test_ids_never_change_since_a_new_one_would_pay_an_old_file_again():
    assert BATCH == batch_id_of("demo", " JUNE ") != batch_id_of("other", "June")
    steps = plan(BATCH, [ANN], {}) + plan(BATCH, [ANN_1], {})
    steps += plan(BATCH, [ANN], after(ANN, status="failed"), retry_failed=True)
    assert [step.payment_id[:8] for step in steps] == ["473d1c29", "e48fe09d", "b6588e8a"]


@pytest.mark.parametrize(
    ("sent", "now"),
    [
        (ANN, replace(ANN, name="Ann Mfano")),
        (ANN, replace(ANN, description="Wages")),
        (ANN, ANN_1),
        (ANN_1, ANN),
        (ANN_1, replace(ANN, reference="a1")),
        (replace(ANN, given_id="1"), replace(ANN, given_id="2")),
    ],
)
def test_an_edit_that_moves_the_same_money_is_already_sent(sent, now):
    [step] = plan(BATCH, [now], after(sent))
    assert step.action is Action.ALREADY_SENT


@pytest.mark.parametrize(
    ("sent", "now"),
    [
        (ANN, replace(ANN, amount_minor=2000)),
        (ANN, replace(ANN, account=NEW_PHONE)),
        (ANN, replace(ANN, account=NEW_PHONE, amount_minor=2000)),
        (ANN, replace(ANN_1, amount_minor=2000, name=None)),
        (ANN_1, replace(ANN_1, amount_minor=2000)),
        (ANN_1, replace(BOB, reference="A1")),
        (ANN_1, replace(ANN, reference="A2")),
        (replace(ANN, name=None), replace(ANN_1, name=None, account=NEW_PHONE)),
        (replace(ANN_1, name=None), replace(ANN, name=None, account=NEW_PHONE)),
    ],
)
def test_a_change_to_a_paid_row_is_doubted_and_if_agreed_is_paid_once(sent, now):
    [step] = plan(BATCH, [now], payments := after(sent))
    assert step.doubt
    assert len(payments := admit(payments, [step])) == 2
    for row in sent, now:
        assert plan(BATCH, [row], payments)[0].action is Action.ALREADY_SENT


def test_an_added_row_is_new_but_identical_rows_are_doubted():
    assert [(s.sends, s.doubt) for s in plan(BATCH, [ANN, BOB], after(ANN))] == [(False, None), (True, None)]
    assert all(step.doubt for step in plan(BATCH, [ANN, replace(ANN, row=3)], {}))
    assert not any(step.doubt for step in plan(BATCH, [ANN_1, replace(ANN, row=3, reference="A2")], {}))


def test_an_edited_amount_collides_with_an_original_that_cannot_be_seen_yet():
    assert after(ANN).keys() == after(replace(ANN, amount_minor=2000)).keys()


@pytest.mark.parametrize("status", Status)
def test_only_a_definite_failure_is_retried_and_only_when_asked(status):
    payments = after(ANN, status=status)
    assert not plan(BATCH, [ANN], payments)[0].sends
    assert plan(BATCH, [ANN], payments, retry_failed=True)[0].sends == (status == "failed")


@pytest.mark.parametrize("fix", [{"account": NEW_PHONE}, {"amount_minor": 2000}])
@pytest.mark.parametrize("row", [ANN, ANN_1, replace(ANN, name=None)])
def test_a_corrected_row_takes_the_place_of_the_one_that_failed(row, fix):
    [step] = plan(BATCH, [replace(row, **fix)], payments := after(row, status="failed"))
    assert (step.action, step.doubt) == (Action.CORRECTED, None)
    assert not plan(BATCH, [row], admit(payments, [step]), retry_failed=True)[0].sends


def test_a_correction_that_points_at_someone_already_paid_is_doubted():
    [failed_id] = failed = after(ANN, status="failed")
    [step] = plan(BATCH, [replace(BOB, given_id=failed_id)], failed | after(BOB))
    assert step.doubt


@pytest.mark.parametrize(("first", "reference"), [(ANN, None), (ANN_1, "A2")])
def test_a_row_that_may_have_stood_in_for_a_failed_one_is_not_paid_again_beside_it(first, reference):
    other = replace(ANN, row=3, amount_minor=2000, reference=reference)
    payments = after(first, status="failed")
    payments = admit(payments, plan(BATCH, [other], payments))
    edits = ({}, {"amount_minor": 2500}, {"account": NEW_PHONE})
    corrected = replace(first, amount_minor=2000)
    for rows in (*([first, replace(other, **edit)] for edit in edits), [corrected]):
        assert not any(step.sends and not step.doubt for step in plan(BATCH, rows, payments))


@pytest.mark.parametrize("edit", [{}, {"amount_minor": 2000}, {"account": NEW_PHONE}])
def test_a_failed_row_under_another_reference_is_doubted_and_if_agreed_is_a_payment_of_its_own(edit):
    [step] = plan(BATCH, [replace(ANN, reference="A2", **edit)], payments := after(ANN_1, status="failed"))
    assert "If this row corrects that one, keep its reference" in step.doubt
    assert plan(BATCH, [ANN_1], admit(payments, [step]))[0].action is Action.LEFT_UNPAID


@pytest.mark.parametrize("row", [ANN, ANN_1])
def test_a_failed_row_that_was_added_afresh_is_not_paid_again_from_the_failed_file(row):
    too_much = replace(row, amount_minor=999_999)
    [failed_id] = payments = after(too_much, status="failed")
    afresh = replace(row, row=3, reference=row.reference and "A2")
    payments = admit(payments, plan(BATCH, [too_much, afresh], payments))
    [step] = plan(BATCH, [replace(row, given_id=failed_id)], payments)
    assert step.doubt


def test_a_failed_row_that_was_renamed_and_paid_is_not_retried_unasked():
    payments = after(ANN_1, status="failed")
    payments = admit(payments, plan(BATCH, [replace(ANN, reference="A2")], payments))
    assert plan(BATCH, [ANN_1], payments, retry_failed=True)[0].doubt


def test_a_row_with_another_id_does_not_take_a_failed_ones_place():
    first = replace(ANN, given_id="inv1")
    [step] = plan(
        BATCH, [replace(ANN, given_id="inv2", amount_minor=2500)], payments := after(first, status="failed")
    )
    assert step.doubt
    assert plan(BATCH, [first], admit(payments, [step]))[0].action is Action.LEFT_UNPAID


def test_a_failed_row_cannot_be_given_a_paid_reference():
    [failed_id] = failed = after(ANN_1, status="failed")
    bob = replace(BOB, reference="B1")
    [step] = plan(BATCH, [replace(bob, account=NEW_PHONE, given_id=failed_id)], failed | after(bob))
    assert step.doubt


@pytest.mark.parametrize(
    "keys", [lambda n: {"reference": f"E{n}"}, lambda n: {"given_id": str(n), "reference": "June"}]
)
def test_nameless_staff_on_one_wage_are_corrected_and_joined_with_no_doubt(keys):
    staff = [replace(ANN, row=n, account=f"25471100000{n}", name=None, **keys(n)) for n in range(4)]
    [failed_id] = failed = after(staff[0], status="failed")
    payments = failed | after(staff[1])
    corrected = replace(staff[0], account=NEW_PHONE)
    [step] = plan(BATCH, [replace(corrected, given_id=failed_id)], payments)
    assert (step.action, step.doubt) == (Action.CORRECTED, None)
    steps = plan(BATCH, [corrected, *staff[1:]], admit(payments, [step]))
    assert [(step.sends, step.doubt) for step in steps] == [(False, None)] * 2 + [(True, None)] * 2


def test_a_reference_is_known_whatever_id_it_was_paid_under():
    payments = after(ANN, status="failed")
    payments = admit(payments, plan(BATCH, [ANN_1], payments, retry_failed=True))
    [step] = plan(BATCH, [replace(BOB, reference="A1")], payments)
    assert step.doubt


def test_a_failure_that_proves_paid_after_all_ends_its_retries():
    [(id, first)] = (payments := after(ANN, status="failed")).items()
    payments = admit(payments, plan(BATCH, [ANN], payments, retry_failed=True), "failed")
    payments[id] = replace(first, status="succeeded")
    assert not plan(BATCH, [ANN], payments, retry_failed=True)[0].sends


_ROW = st.tuples(
    st.sampled_from("123"), st.sampled_from([10, 20]), st.sampled_from(["", "Bonus"]), st.booleans()
)


@seeded
@given(st.lists(_ROW, min_size=1, max_size=7), st.randoms(use_true_random=False))
def test_reruns_pay_each_row_once_whatever_is_resorted_interrupted_unseen_or_failed(shapes, random):
    rows = [
        Payout(row=n, currency="KES", account=to, amount_minor=amount, description=why, reference=ref)
        for n, (to, amount, why, keyed) in enumerate(shapes)
        for ref in [f"R{n}" if keyed else None]
    ]
    owed = Counter(row.money for row in rows)
    taken, seen = {}, {}

    def paid():
        return Counter(one.money for one in taken.values() if one.status == "succeeded")

    for _ in range(5):
        random.shuffle(rows)
        for step in plan(BATCH, rows, seen, retry_failed=random.random() < 0.7)[: random.randint(0, 7)]:
            taken = admit(taken, [step], random.choice(["succeeded", "failed"]))
        seen |= {id: payment for id, payment in taken.items() if random.random() < 0.5}
        assert paid() <= owed
    taken = admit(taken, plan(BATCH, rows, taken, retry_failed=True))
    assert paid() == owed


def test_no_run_of_edits_pays_again_or_calls_an_unpaid_reference_paid_without_a_doubt():
    """Every file pays one person in one or two rows, so most files are edits of an earlier one."""
    rows = [
        replace(ANN, account=account, amount_minor=amount, reference=reference)
        for account, amount, reference in product("12", (10, 20), (None, "A", "B"))
    ]
    files = [[row] for row in rows] + [
        [one, replace(other, row=3)]
        for one, other in combinations(rows, 2)
        if not one.key or one.key != other.key
    ]
    random, sent = Random(1), Counter()
    for _ in range(1500):
        payments = {}
        for _ in range(5):
            steps = plan(BATCH, random.choice(files), payments, retry_failed=True)
            if any(step.doubt for step in steps):
                continue
            paid = [one for one in payments.values() if one.status == "succeeded"]
            accounted_for = Counter(step.payout.money for step in steps if not step.sends)
            for step in steps:
                reference = step.payout.reference
                if reference and step.sends:
                    assert reference not in {one.reference for one in paid}
                if reference and step.action is Action.ALREADY_SENT:
                    assert payments[step.payment_id].reference in (None, reference)
                if step.action is Action.NEW:
                    assert Counter(one.money for one in paid) <= accounted_for
                sent[step.action] += 1
                payments = admit(payments, [step], random.choice(["succeeded", "failed"]))
    assert min(sent[action] for action in set(Action) - {Action.LEFT_UNPAID}) > 100
