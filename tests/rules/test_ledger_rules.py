"""What each snapshot does to a wallet, and what seals the journals."""

import random
from datetime import timedelta
from decimal import Decimal

import pytest

from payonce.files.spreadsheet import csv_text
from payonce.ledger.books import Books, Cause
from payonce.ledger.operations import fee_journal_id
from payonce.ledger.payments import PaymentSnapshot, decide, matters
from payonce.schemas.base import utc_now
from payonce.schemas.ids import derive_id
from payonce.schemas.ledger import (
    Accounts,
    Journal,
    JournalKind,
    WalletKey,
    WalletOpened,
    WalletStatus,
    journal_hash,
)
from payonce.schemas.payments import Status
from tests.support.api import new_id
from tests.support.ledger import snapshot

WALLET = WalletKey("shop", "main", "USD")


def funded(amount):
    books = Books({}, utc_now())
    books.open(WALLET)
    deposit(books, amount)
    return books


def deposit(books, amount):
    return books.post(
        WALLET, JournalKind.DEPOSIT, amount, {"available": amount, "deposits": -amount}, Cause()
    )


def judge(books, snapshots):
    """Returns a word for each thing decided."""
    start = len(books.snapshots)
    decide(books, {}, [PaymentSnapshot(**one) for one in snapshots])
    return [getattr(one, "kind", getattr(one, "reason", "noted")) for one in books.snapshots[start:]]


@pytest.mark.parametrize(
    ("kind", "amount", "story", "decided", "available", "pending", "owed"),
    [
        ("payout", 100, "funding:1", "set_aside", 0, 100, 0),
        ("payout", 101, "funding:1 failed:2", "insufficient_funds noted", 100, 0, 0),
        ("payout", 30, "funding:1 ready:2 unknown:4 escalated:5", "set_aside", 70, 30, 0),
        ("payout", 30, "funding:1 funding:1 funding:2", "set_aside noted", 70, 30, 0),
        ("payout", 30, "funding:1 succeeded:4 succeeded:5", "set_aside paid noted", 70, 0, 0),
        ("payout", 30, "funding:1 cancelled:2 funding:1", "set_aside released", 100, 0, 0),
        ("payout", 30, "cancelled:2 funding:1", "noted", 100, 0, 0),
        ("payout", 30, "funding:1 failed:4 succeeded:5", "set_aside released paid", 70, 0, 0),
        ("payout", 30, "funding:1 succeeded:6 failed:7", "set_aside paid reversed", 100, 0, 0),
        ("payout", 130, "succeeded:4", "paid", 0, 0, 30),
        ("payout", 130, "succeeded:4 failed:5", "paid reversed", 100, 0, 0),
        ("refund", 30, "funding:1 succeeded:4", "set_aside paid", 70, 0, 0),
        ("collection", 30, "funding:1 failed:4", "noted noted", 100, 0, 0),
        ("collection", 30, "succeeded:5 failed:4", "collected", 130, 0, 0),
        ("collection", 30, "succeeded:4 failed:5", "collected reversed", 100, 0, 0),
    ],
)
def test_the_difference_is_booked(kind, amount, story, decided, available, pending, owed):
    books, payment_id = funded(100), new_id()
    steps = [step.split(":") for step in story.split()]

    words = judge(books, [snapshot(*step, payment_id, kind=kind, amountMinor=amount) for step in steps])

    balances = books.heads[WALLET].balances
    assert (words, balances.available, balances.pending, -balances.owed) == (
        decided.split(),
        available,
        pending,
        owed,
    )


def test_funds_are_set_aside_only_for_a_payment_of_the_wallets_pool():
    payments = [snapshot("funding", 1, amountMinor=10, pool=pool) for pool in ("seller", "main")]

    assert judge(funded(100), payments) == ["wallet_in_another_pool", "set_aside"]


def test_money_that_has_moved_opens_a_missing_wallet_in_the_payments_pool():
    books = Books({}, utc_now())

    judge(books, [snapshot("succeeded", 4, kind="collection", pool=pool) for pool in ("seller", "main")])

    assert (books.snapshots[0].pool, books.heads[WALLET].pool) == ("seller", "seller")
    assert books.heads[WALLET].balances.available == 6000


@pytest.mark.parametrize(
    ("kind", "status", "decided", "still_closed"),
    [
        ("payout", "funding", "wallet_closed", True),
        ("refund", "funding", "wallet_closed", True),
        ("collection", "failed", "noted", True),
        ("collection", "succeeded", "collected", False),
        ("payout", "succeeded", "paid", False),
    ],
)
def test_a_closed_wallet_funds_nothing_and_reopens_for_money_that_has_moved(
    kind, status, decided, still_closed
):
    books = Books({}, utc_now())
    books.open(WALLET)
    books.set_status(WALLET, WalletStatus.CLOSED, "operator-1")

    assert judge(books, [snapshot(status, 1, kind=kind)]) == [decided]
    assert books.heads[WALLET].closed is still_closed


def test_a_wallet_record_with_no_pool_is_in_the_main_pool():
    assert WalletOpened(**WALLET._asdict(), at=utc_now()).pool == "main"


def test_a_fees_id_keeps_a_provider_apart_from_each_of_its_accounts():
    assert fee_journal_id("M-Pesa", " ab1 ") == derive_id("fee", "mpesa", "AB1")
    scopes = ["bank", "bank/3fa2", "bank/77d0", "bank3/fa2", "bank3fa2"]
    assert len({fee_journal_id(scope, "AB1") for scope in scopes}) == len(scopes)


def test_a_batch_is_funded_in_order():
    batch = [snapshot("funding", 1, amountMinor=amount) for amount in (60, 50, 40)]

    assert judge(funded(100), batch) == ["set_aside", "insufficient_funds", "set_aside"]


@pytest.mark.parametrize("seed", range(100))
def test_only_each_payments_last_version_counts_in_any_order_and_with_repeats(seed):
    chance = random.Random(seed)
    funds, paid_out, snapshots = chance.randint(1, 300), 0, []
    for _ in range(8):
        terms = {
            "kind": chance.choice(["payout", "refund", "collection"]),
            "amountMinor": chance.randint(1, 100),
        }
        story = [
            "funding",
            "pending",
            *chance.choices(["succeeded", "failed", "cancelled"], k=chance.randint(1, 3)),
        ]
        payment_id = new_id()
        for version, status in enumerate(story, 1):
            snapshots += [snapshot(status, version, payment_id, **terms)] * chance.randint(1, 3)
        if story[-1] == "succeeded":
            paid_out += terms["amountMinor"] * (-1 if terms["kind"] == "collection" else 1)
    chance.shuffle(snapshots)
    books = funded(funds)

    judge(books, snapshots)

    left = funds - paid_out
    expected = Accounts(available=max(left, 0), owed=min(left, 0), providers=paid_out, deposits=-funds)
    assert books.heads[WALLET].balances == expected
    for journal in [one for one in books.snapshots if isinstance(one, Journal)]:
        after = journal.balances
        assert sum(vars(journal.entries).values()) == 0
        assert min(after.available, after.pending, -after.owed) >= 0
        assert not (after.available and after.owed)


def test_time_follows_the_sequence_when_a_clock_is_behind():
    ahead = funded(100)
    behind = Books(ahead.heads, ahead.now - timedelta(seconds=5))

    assert deposit(behind, 1).at == ahead.now


@pytest.mark.parametrize("field", sorted(Journal.model_fields.keys() - {"schema_version", "type", "hash"}))
def test_the_hash_covers_every_field_and_the_journal_before(field):
    journal = funded(100).snapshots[-1]
    other = {"at": journal.at + timedelta(microseconds=1), "entries": Accounts(), "balances": Accounts()}

    assert journal_hash("", vars(journal)) == journal.hash
    assert journal_hash("", vars(journal) | {field: other.get(field, "edited")}) != journal.hash
    assert journal_hash("0" * 64, vars(journal)) != journal.hash


@pytest.mark.parametrize("status", Status)
def test_only_funding_and_the_end_matter_to_the_books(status):
    payment = PaymentSnapshot.model_validate(snapshot(status, 1, description='"status":"failed"'))

    assert matters(payment) == (status in ("funding", "succeeded", "failed", "cancelled"))


def test_csv_text_never_starts_a_formula_and_amounts_stay_numbers():
    row = ["=1+1", " @SUM(A1)", "\t-2", "+254", "a;b", Decimal("-0.05"), 7]

    assert csv_text([row]) == '"\'=1+1","\' @SUM(A1)","\'\t-2","\'+254","a;b",-0.05,7\r\n'
