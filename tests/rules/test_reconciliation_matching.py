"""Which payment a statement's line is, and when a statement shows that a payment is not on it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from payonce.providers.statements import Charge, Line, MaskedAccount, OtherRow, Statement
from payonce.reconciliation import matching
from payonce.reconciliation.fees import fees_of
from payonce.reconciliation.matching import (
    Candidate,
    MatchedBy,
    find_absent_payments,
    find_misdated_line,
    resembles,
)
from payonce.schemas.ids import derive_id, short_code

NOON = datetime(2026, 4, 3, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def payment(number=1, **changes):
    terms = (derive_id(number), "ours", "scope", "demo", "main", "payout", 500_00, "254700000123")
    usual = Candidate(*terms, 5, "escalated", None, False, False, NOON, NOON, HOUR)
    return replace(usual, **changes)


def line(receipt="R1", **changes):
    return replace(Line(receipt, NOON, False, 500_00, "", MaskedAccount("25470", "123")), **changes)


def match(lines, payments):
    return matching.match(lines, payments, ["ours"])


CODE = short_code(derive_id(1))
THEIRS = {"connector": "theirs", "receipt": "R1", "proven": True}


@pytest.mark.parametrize(
    ("lines", "payments", "expected"),
    [
        ([line(amount_minor=1)], [payment(receipt="R1")], [MatchedBy.RECEIPT]),
        ([line(counterparty=None)], [payment(receipt="R1", proven=True)], [MatchedBy.RECEIPT]),
        ([line(counterparty=None)], [payment(receipt="R1")], [MatchedBy.DECISION]),
        ([line(at=NOON + 2 * HOUR)], [payment(receipt="R1")], [MatchedBy.DECISION]),
        ([line()], [payment(), payment(2, receipt="R1", first_sent_at=NOON + HOUR)], [MatchedBy.LIKENESS]),
        ([line(counterparty=MaskedAccount("25471", "123"))], [payment(receipt="R1")], [MatchedBy.NOTHING]),
        (
            [line(paid_in=True, reference=CODE)],
            [payment(kind="collection"), payment(2, kind="collection", receipt="R1")],
            [MatchedBy.REFERENCE],
        ),
        ([line(paid_in=True, reference=CODE)], [payment(kind="collection")], [MatchedBy.REFERENCE]),
        ([line(paid_in=True, reference=CODE)], [payment()], [MatchedBy.NOTHING]),
        # A Till's lines have no reference.
        ([line(paid_in=True)], [payment(kind="collection")], [MatchedBy.LIKENESS]),
        ([line(paid_in=True)], [payment(kind="collection"), payment(2)], [MatchedBy.LIKENESS]),
        (
            [line(paid_in=True)],
            [payment(kind="collection"), payment(2, kind="collection")],
            [MatchedBy.AMBIGUOUS],
        ),
        (
            [line(paid_in=True), line("R2", paid_in=True)],
            [payment(kind="collection")],
            [MatchedBy.AMBIGUOUS] * 2,
        ),
        ([line(paid_in=True)], [payment(kind="collection", receipt="R2", proven=True)], [MatchedBy.REPEAT]),
        (
            [line(paid_in=True, counterparty=MaskedAccount("25471", "123"))],
            [payment(kind="collection")],
            [MatchedBy.NOTHING],
        ),
        ([line(paid_in=True, reference="BYHAND")], [payment(kind="collection")], [MatchedBy.NOTHING]),
        ([line(paid_in=True)], [payment()], [MatchedBy.NOTHING]),
        ([line()], [payment(kind="collection")], [MatchedBy.NOTHING]),
        ([line()], [payment()], [MatchedBy.LIKENESS]),
        ([line()], [payment(), payment(2, receipt="R2")], [MatchedBy.LIKENESS]),
        ([line()], [payment(), payment(2)], [MatchedBy.AMBIGUOUS]),
        ([line(), line("R2")], [payment()], [MatchedBy.AMBIGUOUS, MatchedBy.AMBIGUOUS]),
        ([line(), line("R2")], [payment(receipt="R1")], [MatchedBy.RECEIPT, MatchedBy.REPEAT]),
        ([line(amount_minor=501_00)], [payment()], [MatchedBy.NOTHING]),
        ([line(counterparty=MaskedAccount("25471", "123"))], [payment()], [MatchedBy.NOTHING]),
        ([line(counterparty=None)], [payment()], [MatchedBy.NOTHING]),
        ([line(at=NOON - HOUR)], [payment()], [MatchedBy.NOTHING]),
        ([line(at=NOON + 2 * HOUR)], [payment()], [MatchedBy.NOTHING]),
        ([line()], [payment(first_sent_at=None, last_sent_at=None)], [MatchedBy.NOTHING]),
        ([line(at=NOON + 48 * HOUR)], [payment(longest_delay=72 * HOUR)], [MatchedBy.LIKENESS]),
        # A bank's line carries our own id. A later credit with that id is a return, and no proof.
        ([line(payment_id=derive_id(1), counterparty=None)], [payment()], [MatchedBy.REFERENCE]),
        ([line(payment_id=derive_id(1), paid_in=True)], [payment()], [MatchedBy.NOTHING]),
        ([line(payment_id=derive_id(2))], [payment()], [MatchedBy.NOTHING]),
        # Another connector's payment is never settled, and keeps its receipt.
        ([line()], [payment(connector="theirs")], [MatchedBy.NOTHING]),
        ([line(payment_id=derive_id(1))], [payment(connector="theirs")], [MatchedBy.NOTHING]),
        (
            [line(paid_in=True, reference=CODE), line("R2")],
            [payment(kind="collection"), payment(2, kind="collection", **THEIRS), payment(3)],
            [MatchedBy.OTHER_CONNECTOR, MatchedBy.LIKENESS],
        ),
        # A debit never suppresses a credit with the same receipt.
        (
            [line(paid_in=True, reference=CODE)],
            [payment(kind="collection"), payment(2, **THEIRS)],
            [MatchedBy.REFERENCE],
        ),
        (
            [line(), line(paid_in=True)],
            [payment(receipt="R1", proven=True), payment(2, kind="collection", receipt="R1", proven=True)],
            [MatchedBy.RECEIPT] * 2,
        ),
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
        (
            NOON.replace(month=3, day=4),
            {"receipt": "R1", "proven": True, "statement_evidence_ids": ["statement/R1"]},
            False,
        ),
        (NOON.replace(month=12), {}, True),
    ],
)
def test_a_line_whose_day_and_month_were_swapped_gives_itself_away(at, of_payment, wrong):
    assert bool(find_misdated_line(match([line(at=at)], [payment(**of_payment)]), NOON + 72 * HOUR)) is wrong


@pytest.mark.parametrize(
    ("charges", "fee"),
    [
        ([[("R1", 6, "R1")], [("R1", 6)]], ("R1", 6)),
        ([[("R1", 6), ("R1", 6)], [("R1", 6)]], ("R1", 12)),
        ([[("C1", 6)], [("C1", 6, "R1")]], ("C1", 6)),
    ],
)
def test_a_charge_on_two_statements_is_one_fee(charges, fee):
    statements = [Statement("s", "KES", [], [Charge(*one) for one in some]) for some in charges]
    fees, others = fees_of(statements, match([line()], [payment(receipt="R1", proven=True)]))
    assert ([(one.receipt, one.amount_minor) for one in fees], others) == ([fee], [])


DAY = (NOON - 12 * HOUR, NOON + 12 * HOUR)


@pytest.mark.parametrize(
    ("of_statement", "of_payment", "lacks"),
    [
        ({}, {}, True),
        ({"lines": [line(amount_minor=1)]}, {}, True),
        ({"lines": [line()]}, {}, False),
        ({"lines": [line(counterparty=None, at=NOON + 5 * HOUR)]}, {}, False),
        ({"unfinished": frozenset({(False, 500_00)})}, {}, False),
        ({"other_rows": [OtherRow(None, "R1", NOON, False, 500_00, "")]}, {}, False),
        ({"complete_period": None}, {}, False),
        ({"complete_period": (NOON, DAY[1])}, {}, False),
        ({"complete_period": (DAY[0], NOON + HOUR / 2)}, {}, False),
        ({}, {"connector": "theirs"}, False),
        ({}, {"account_changed": True}, False),
        ({}, {"first_sent_at": NOON - 24 * HOUR}, False),
        ({}, {"kind": "collection"}, False),
        ({}, {"status": "unknown"}, False),
        ({}, {"in_flight": True}, False),
    ],
)
def test_when_a_statement_lacks_a_case(of_statement, of_payment, lacks):
    statement = replace(Statement("s", "KES", [], complete_period=DAY), **of_statement)
    payments = [payment(**of_payment)]

    assert (
        bool(
            find_absent_payments(statement, {"ours": {"payout"}}, match(statement.lines, payments), payments)
        )
        is lacks
    )


LOOKS = st.lists(
    st.tuples(st.sampled_from([1, 2]), st.sampled_from(["123", "456"]), st.integers(0, 2)), max_size=5
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(of_lines=LOOKS, of_payments=LOOKS, random=st.randoms())
def test_likeness_is_one_to_one_in_any_order_and_never_proof(of_lines, of_payments, random):
    lines = [
        line(f"R{n}", amount_minor=amount, counterparty=MaskedAccount("25470", end), at=NOON + hours * HOUR)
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

    assert {(one.line, one.payment) for one in matches if one.by is MatchedBy.LIKENESS} == alone
    assert not any(one.proven_payment for one in matches)
    statement = Statement("s", "KES", lines, complete_period=DAY)
    assert not set(find_absent_payments(statement, {"ours": {"payout"}}, matches, payments)) & {
        other for _, other in pairs
    }
