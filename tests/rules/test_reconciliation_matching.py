"""Which payment a statement's line is, and when a statement shows that a payment is not on it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from payonce.reconciliation.fees import fees_of
from payonce.reconciliation.matching import By, Candidate, lacking, match, misdated, resembles
from payonce.reconciliation.row_kinds import RowKind
from payonce.reconciliation.statement import Charge, Line, OtherRow, Statement
from payonce.schemas.ids import derive_id, short_code

NOON = datetime(2026, 4, 3, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def payment(number=1, **changes):
    terms = (derive_id(number), "demo", "main", "payout", 500_00, "254700000123")
    usual = Candidate(*terms, 5, "escalated", None, False, False, NOON, NOON)
    return replace(usual, **changes)


def line(receipt="R1", **changes):
    return replace(Line(receipt, NOON, False, 500_00, "", ("70", "123")), **changes)


CODE = short_code(derive_id(1))


@pytest.mark.parametrize(
    ("lines", "payments", "expected"),
    [
        ([line(amount_minor=1)], [payment(receipt="R1")], [By.RECEIPT]),
        ([line(phone=None)], [payment(receipt="R1", proven=True)], [By.RECEIPT]),
        ([line(phone=None)], [payment(receipt="R1")], [By.DECISION]),
        ([line(at=NOON + 2 * HOUR)], [payment(receipt="R1")], [By.DECISION]),
        ([line()], [payment(), payment(2, receipt="R1", first_sent_at=NOON + HOUR)], [By.LIKENESS]),
        ([line(phone=("71", "123"))], [payment(receipt="R1")], [By.NOTHING]),
        (
            [line(paid_in=True, reference=CODE)],
            [payment(kind="collection"), payment(2, kind="collection", receipt="R1")],
            [By.REFERENCE],
        ),
        ([line(paid_in=True, reference=CODE)], [payment(kind="collection")], [By.REFERENCE]),
        ([line(paid_in=True, reference=CODE)], [payment()], [By.NOTHING]),
        # A Till's lines have no reference.
        ([line(paid_in=True)], [payment(kind="collection")], [By.LIKENESS]),
        ([line(paid_in=True)], [payment(kind="collection"), payment(2)], [By.LIKENESS]),
        ([line(paid_in=True)], [payment(kind="collection"), payment(2, kind="collection")], [By.RIVALRY]),
        ([line(paid_in=True), line("R2", paid_in=True)], [payment(kind="collection")], [By.RIVALRY] * 2),
        ([line(paid_in=True)], [payment(kind="collection", receipt="R2", proven=True)], [By.REPEAT]),
        ([line(paid_in=True, phone=("71", "123"))], [payment(kind="collection")], [By.NOTHING]),
        ([line(paid_in=True, reference="BYHAND")], [payment(kind="collection")], [By.NOTHING]),
        ([line(paid_in=True)], [payment()], [By.NOTHING]),
        ([line()], [payment(kind="collection")], [By.NOTHING]),
        ([line()], [payment()], [By.LIKENESS]),
        ([line()], [payment(), payment(2, receipt="R2")], [By.LIKENESS]),
        ([line()], [payment(), payment(2)], [By.RIVALRY]),
        ([line(), line("R2")], [payment()], [By.RIVALRY, By.RIVALRY]),
        ([line(), line("R2")], [payment(receipt="R1")], [By.RECEIPT, By.REPEAT]),
        ([line(amount_minor=501_00)], [payment()], [By.NOTHING]),
        ([line(phone=("71", "123"))], [payment()], [By.NOTHING]),
        ([line(phone=None)], [payment()], [By.NOTHING]),
        ([line(at=NOON - HOUR)], [payment()], [By.NOTHING]),
        ([line(at=NOON + 2 * HOUR)], [payment()], [By.NOTHING]),
        ([line()], [payment(first_sent_at=None, last_sent_at=None)], [By.NOTHING]),
    ],
)
def test_how_a_line_is_matched(lines, payments, expected):
    assert [one.by for one in match(lines, payments)] == expected


@pytest.mark.parametrize(
    ("at", "of_payment", "wrong"),
    [
        (NOON + 48 * HOUR, {"receipt": "R1", "proven": True}, False),
        (NOON.replace(month=3, day=4), {"receipt": "R1", "proven": True}, True),
        (NOON.replace(month=3, day=4), {"receipt": "R1"}, False),  # the operator may be the one who is wrong
        (NOON.replace(month=3, day=4), {"receipt": "R1", "proven": True, "heard": ["statement/R1"]}, False),
        (NOON.replace(month=12), {}, True),
    ],
)
def test_a_line_whose_day_and_month_were_swapped_gives_itself_away(at, of_payment, wrong):
    assert bool(misdated(match([line(at=at)], [payment(**of_payment)]), NOON + 72 * HOUR)) is wrong


@pytest.mark.parametrize(
    ("charges", "fee"),
    [
        ([[("R1", "R1", "charge", 6)], [("R1", "", "pay bill charge", 6)]], ("R1", 6)),
        (
            [[("R1", "", "charge", 6), ("R1", "", "withdrawal charge", 6)], [("R1", "", "charge", 6)]],
            ("R1", 12),
        ),
        ([[("C1", "", "charge", 6)], [("C1", "R1", "charge", 6)]], ("C1", 6)),
    ],
)
def test_a_charge_on_two_statements_is_one_fee(charges, fee):
    statements = [Statement("s", [], [Charge(*one) for one in some]) for some in charges]
    fees, others = fees_of(statements, match([line()], [payment(receipt="R1", proven=True)]))
    assert ([(one.receipt, one.amount_minor) for one in fees], others) == ([fee], [])


DAY = (NOON - 12 * HOUR, NOON + 12 * HOUR)


@pytest.mark.parametrize(
    ("of_statement", "of_payment", "lacks"),
    [
        ({}, {}, True),
        ({"lines": [line(amount_minor=1)]}, {}, True),
        ({"lines": [line()]}, {}, False),
        ({"lines": [line(phone=None, at=NOON + 5 * HOUR)]}, {}, False),
        ({"unfinished": frozenset({(False, 500_00)})}, {}, False),
        ({"unknown_rows": [OtherRow(RowKind.UNKNOWN, "R1", NOON, False, 500_00, "")]}, {}, False),
        ({"stated_period": None}, {}, False),
        ({"stated_period": (NOON, DAY[1])}, {}, False),
        ({"stated_period": (DAY[0], NOON + HOUR / 2)}, {}, False),
        ({"span": (DAY[0], NOON + HOUR / 2)}, {}, False),
        ({"span": (NOON, DAY[1])}, {}, True),
        ({"span": (NOON, DAY[1]), "totals_checked": False}, {}, False),
        ({}, {"first_sent_at": NOON - 24 * HOUR}, False),
        ({}, {"kind": "collection"}, False),
        ({}, {"status": "unknown"}, False),
        ({}, {"moving": True}, False),
    ],
)
def test_when_a_statement_lacks_a_case(of_statement, of_payment, lacks):
    statement = replace(Statement("s", [], stated_period=DAY, span=DAY, totals_checked=True), **of_statement)
    payments = [payment(**of_payment)]

    assert bool(lacking(statement, {"payout"}, match(statement.lines, payments), payments)) is lacks


LOOKS = st.lists(
    st.tuples(st.sampled_from([1, 2]), st.sampled_from(["123", "456"]), st.integers(0, 2)), max_size=5
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(of_lines=LOOKS, of_payments=LOOKS, random=st.randoms())
def test_likeness_is_one_to_one_in_any_order_and_never_proof(of_lines, of_payments, random):
    lines = [
        line(f"R{n}", amount_minor=amount, phone=("70", end), at=NOON + hours * HOUR)
        for n, (amount, end, hours) in enumerate(of_lines)
    ]
    payments = [
        payment(n, amount_minor=amount, account="254700000" + end, first_sent_at=at, last_sent_at=at)
        for n, (amount, end, hours) in enumerate(of_payments)
        for at in [NOON + hours * HOUR]
    ]
    pairs = [(one, other) for one in lines for other in payments if resembles(one, other)]
    alone = {pair for pair in pairs if sum(pair[0] == one or pair[1] == other for one, other in pairs) == 1}
    random.shuffle(lines)
    random.shuffle(payments)

    matches = match(lines, payments)

    assert {(one.line, one.payment) for one in matches if one.by is By.LIKENESS} == alone
    assert not any(one.proven for one in matches)
    statement = Statement("s", lines, stated_period=DAY, span=DAY)
    assert not set(lacking(statement, {"payout"}, matches, payments)) & {other for _, other in pairs}
