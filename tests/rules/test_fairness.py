"""Merchants take turns, and payments share a submission only where the provider allows it."""

from collections import Counter

import pytest

from payonce.processor.rules.fairness import Submissions, equal_shares, in_turns
from tests.support.adapters import claimed


@pytest.mark.parametrize(
    ("places", "merchants", "shares"), [(1, 1, [1]), (750, 1, [750]), (7, 3, [3, 2, 2]), (3, 3, [1, 1, 1])]
)
def test_places_are_shared_equally(places, merchants, shares):
    assert equal_shares(places, merchants) == shares


def test_each_merchant_sends_one_before_any_sends_two():
    payments = [
        claimed(merchant_id=name[0], description=name) for name in ["a1", "a2", "a3", "b1", "c1", "c2"]
    ]
    in_order = in_turns(payments, ["c", "idle", "a", "b"])
    assert [one.description for one in in_order] == ["c1", "a1", "b1", "c2", "a2", "a3"]


@pytest.mark.parametrize(("most", "calls"), [(1, 9), (2, 5), (3, 4), (100, 3)])
def test_a_submission_has_one_kind_and_one_currency(most, calls):
    kinds = [("USD", "payout")] * 5 + [("KES", "payout"), ("KES", "collection")] * 2
    payments, submissions, begun = [claimed(*kind) for kind in kinds], Submissions(most), 0
    for payment in payments:
        begun += not submissions.has_room_for(payment)
        submissions.add(payment)
    assert len(submissions.all) == begun == calls
    assert all(len({(one.kind, one.currency) for one in group}) == 1 for group in submissions.all)
    assert max(map(len, submissions.all)) <= most
    assert Counter(one.payment_id for group in submissions.all for one in group) == Counter(
        one.payment_id for one in payments
    )
