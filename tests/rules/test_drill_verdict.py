"""The drill must count all real damage, and nothing that is meant to happen."""

from dataclasses import replace

import pytest

from payonce.local.drill.verdict import Balance, Facts, Movement, ReportedDifference, SentPayment, judge

WALLET = ("payroll", "USD")


def payout(*told, intent="order 1", accepted=True):
    return SentPayment(intent, WALLET, -100, accepted, set(told))


def books(posted, pending=0):
    return {WALLET: Balance(posted, pending)}


PAID = Facts(
    orders={"a": payout((4, "succeeded"))},
    deposits_minor={WALLET: 1000},
    movements=[Movement("a", -100)],
    lied_about=set(),
    never_retracted=set(),
    statuses={"a": "succeeded"},
    open_cases={},
    balances=books(900),
    differences=[],
)
FAILED = replace(
    PAID, orders={"a": payout((4, "failed"))}, movements=[], statuses={"a": "failed"}, balances=books(1000)
)
CASE = replace(
    PAID,
    orders={"a": payout()},
    statuses={"a": "escalated"},
    open_cases={"a": "nothing_to_ask_by"},
    balances=books(1000, 100),
)
UNSEEN = replace(FAILED, orders={"a": payout()}, statuses={})
OVERTURNED = replace(
    PAID, orders={"a": payout((4, "failed"), (5, "succeeded"))}, open_cases={"a": "success_after_failure"}
)
TWO_TAPS = replace(
    PAID,
    orders={"a": payout(), "b": payout()},
    movements=[Movement("a", -100), Movement("b", -100)],
    statuses={"a": "succeeded", "b": "succeeded"},
    balances=books(800),
)
FAILED_YET_PAID = replace(
    FAILED, movements=PAID.movements, differences=[ReportedDifference("moved_not_booked", "a")]
)

SOUND = {
    "paid": PAID,
    "failed": FAILED,
    "paid, with reply and callback lost": replace(
        CASE, differences=[ReportedDifference("moved_not_booked", "a")]
    ),
    "a case that was never paid": replace(CASE, movements=[]),
    "a collection's case sets nothing aside": replace(
        CASE,
        orders={"a": SentPayment("a", WALLET, 100, True)},
        movements=[Movement("a", 100)],
        balances=books(1000),
    ),
    "refused at the door": replace(UNSEEN, orders={"a": payout(accepted=False)}),
    "a failure overturned, with a case": OVERTURNED,
    "a lie never taken back": replace(FAILED_YET_PAID, lied_about={"a"}, never_retracted={"a"}),
    "a second tap after a lie": replace(TWO_TAPS, lied_about={"a"}),
}

TWICE, LOST, UNOWNED = {"paid_twice": 1}, {"accepted_and_lost": 1}, {"without_owner": 1}
UNTRUE, BOOKS = {"told_untrue": 1}, {"books_differ": 1}
DAMAGED = {
    "one id paid twice": (replace(PAID, movements=PAID.movements * 2), TWICE | BOOKS),
    "paid twice under a case": (replace(CASE, movements=PAID.movements * 2), TWICE),
    "paid twice after a lie": (replace(PAID, movements=PAID.movements * 2, lied_about={"a"}), TWICE | BOOKS),
    "two taps both paid": (TWO_TAPS, TWICE),
    "paid unasked": (replace(PAID, movements=[*PAID.movements, Movement("z", -5)]), TWICE),
    "accepted and gone": (UNSEEN, LOST),
    "paid and gone": (
        replace(UNSEEN, orders={"a": payout(accepted=False)}, movements=PAID.movements),
        LOST | BOOKS,
    ),
    "escalated with no case": (replace(CASE, open_cases={}), UNOWNED),
    "stuck in submitting": (replace(CASE, statuses={"a": "submitting"}, open_cases={}), UNOWNED),
    "a cancel was lost": (replace(UNSEEN, statuses={"a": "scheduled"}), UNOWNED),
    "told succeeded, never paid": (replace(PAID, movements=[]), UNTRUE | BOOKS),
    "told failed, yet paid": (FAILED_YET_PAID, UNTRUE | {"books_differ": 2}),
    "a retraction was ignored": (replace(FAILED_YET_PAID, lied_about={"a"}), UNTRUE | {"books_differ": 2}),
    "overturned with no case": (replace(OVERTURNED, open_cases={}), UNTRUE),
    "a cancel shown and then rewound": (
        replace(OVERTURNED, orders={"a": payout((4, "cancelled"), (4, "succeeded"))}),
        UNTRUE,
    ),
    "the truth and then a falsehood": (
        replace(OVERTURNED, orders={"a": payout((4, "succeeded"), (5, "failed"))}),
        UNTRUE,
    ),
    "a cent is missing": (replace(PAID, balances=books(899)), BOOKS),
    "another amount moved": (replace(PAID, movements=[Movement("a", -101)]), BOOKS),
    "funds set aside for good": (replace(FAILED, balances=books(1000, 100)), BOOKS),
    "a case's funds were released": (replace(CASE, balances=books(1000)), BOOKS),
    "a wallet is gone": (replace(PAID, balances={}), BOOKS),
    "a case excuses no wrong booking": (
        replace(CASE, differences=[ReportedDifference("wrong_booking", "a")]),
        BOOKS,
    ),
    "a difference of no payment": (
        replace(PAID, differences=[ReportedDifference("wrong_balance", None)]),
        BOOKS,
    ),
}


def counted(facts):
    return {name: count for name, count in judge(facts).counts.items() if count}


@pytest.mark.parametrize("story", SOUND)
def test_what_is_meant_to_happen_is_no_damage(story):
    assert counted(SOUND[story]) == {}


@pytest.mark.parametrize("story", DAMAGED)
def test_damage_is_counted(story):
    facts, expected = DAMAGED[story]
    assert counted(facts) == expected
