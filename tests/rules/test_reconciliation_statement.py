"""M-Pesa statements, as the portal writes them and as people save them again."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from payonce.mpesa.constants import NAIROBI
from payonce.mpesa.statements.export_file import read_export
from payonce.providers.statements import Charge, Line, MaskedAccount
from payonce.reconciliation.statement_periods import covered_period
from payonce.runtime.errors import Fatal

CLASSIC = """Account Holder:,Mfano Traders
Short Code:,174379
Account:,Utility Account
Time Period:,From,03-04-2026 00:00:00,To,03-04-2026 23:59:59
Operator:,amina
Opening Balance:,0.00,Total Paid In:,"6,200.00",Total Withdrawn:,"-5,306.00"
Receipt No.,Completion Time,Details,Transaction Status,Paid In,Withdrawn,Other Party Info,A/C No.
TDA0000004,03-04-2026 18:00:00,Utility Account to Working Account,Completed,"5,000.00",,,
TDA0000004,03-04-2026 18:00:00,Utility Account to Working Account,Completed,,"-5,000.00",,
TDA0000003,03-04-2026 12:00:00,Business Payment to 25470****456 - A B,Failed,,-900.00,,
TDA0000002,03-04-2026 11:00:00,Business Payment to A B,Completed,,-300.00,070****456 - A B,
TDA0000001,03-04-2026 10:15:49,Pay Bill Charge,Completed,,-6.00,SP,
TDA0000001,03-04-2026 10:15:49,Pay Bill from 25470****123 - C D Acc. charge,Completed,"1,200.00",,,charge
"""
NEWER = """Receipt No,Completion Time,Details,Transaction Status,Paid In (KSHs),Withdrawn (KSHs)
TDA0000002,03/04/2026 11:00:00,Business Payment to 25470****456 - A B,Completed,0.00,300.00
TDA0000001,03/04/2026 10:15:49,Pay Bill Charge,Completed,0.00,6.00
TDA0000001,03/04/2026 10:15:49,Pay Bill from 25470****123 - C D Acc. charge,Completed,"1,200.00",0.00
"""
LINES = [
    Line("TDA0000002", datetime(2026, 4, 3, 8, tzinfo=UTC), False, 300_00, "", MaskedAccount("25470", "456")),
    Line(
        "TDA0000001",
        datetime(2026, 4, 3, 7, 15, 49, tzinfo=UTC),
        True,
        1200_00,
        "CHARGE",
        MaskedAccount("25470", "123"),
    ),
]


def read(text):
    return read_export(text.encode(), "april.csv")


def workbook(text):
    def typed(cell):
        for convert in (
            lambda: float(cell.replace(",", "")),
            lambda: datetime.strptime(cell, "%d-%m-%Y %H:%M:%S"),  # noqa: DTZ007
        ):
            try:
                return convert()
            except ValueError:
                continue
        return cell

    book, out = Workbook(), io.BytesIO()
    for row in csv.reader(io.StringIO(text)):
        book.active.append(list(map(typed, row)))
    book.save(out)
    return out.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLASSIC.encode(),
        workbook(CLASSIC),
        NEWER.encode(),
        workbook(NEWER),
        NEWER.lower().encode(),
        (NEWER + "\n" + NEWER + "Total,,,,1200.00,306.00\n").encode(),
        NEWER.replace("03/04/2026", "2026-04-03").encode(),
        NEWER.replace("03/04/2026 11:00:00", "3 Apr 2026 11:00 AM").encode(),
    ],
    ids=["classic", "classic-excel", "newer", "newer-excel", "lower", "pasted-twice", "iso", "words"],
)
def test_every_form_gives_the_same_lines_and_charges(content):
    statement = read_export(content, "april")

    assert statement.lines == LINES
    assert statement.charges == [Charge("TDA0000001", 6_00)]


@pytest.mark.parametrize("content", [CLASSIC.encode(), workbook(CLASSIC)], ids=["csv", "excel"])
def test_only_a_row_proves_how_far_a_statement_goes(content):
    statement = read_export(content, "april")
    midnight = datetime(2026, 4, 3, tzinfo=NAIROBI)

    assert statement.account == "174379"
    assert statement.complete_period == (midnight, midnight + timedelta(hours=18))
    assert covered_period(statement, midnight + timedelta(hours=19)) == statement.complete_period
    assert covered_period(statement, midnight + timedelta(days=2))[1] == midnight + timedelta(
        days=1, seconds=-1
    )
    assert read(NEWER).complete_period is None
    without_totals = read(CLASSIC.replace("Total Paid In:", "Other:"))
    assert without_totals.complete_period == (LINES[1].at, midnight + timedelta(hours=18))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-300.00", "-3OO.00", "row 11: '-3OO.00' is not an amount"),
        ("-300.00", "-300.005", "row 11: KES has 2 decimal places"),
        ("-300.00", "-301.00", "row 6: Total Withdrawn is KES 5,306.00, and the completed rows add up to"),
        (",,-300.00", ",5.00,-300.00", "row 11: it needs either"),
        ("-300.00", "", "row 11: it has neither"),
        ('"1,200.00"', "1,200.00", "row 13: it has a cell with no heading"),
        ("03-04-2026 11:00:00", "04-23-2026 11:00:00", "row 11: '04-23-2026 11:00:00' is not a time"),
        ("03-04-2026 11:00:00", "03-04-2026", "row 11: '03-04-2026' is not a time"),
        ("03-04-2026 11:00:00", "04-03-2026 11:00:00", "row 11: its time is outside the statement's period"),
        (",,-300.00", ",0.00,", "row 11: it is completed, and has no amount"),
        ("TDA0000002", "", "row 11: '' is not an M-Pesa receipt"),
        ("Failed", "Complete", "row 10: 'complete' is not a transaction status"),
        ("Paid In,Withdrawn", "Paid In,Out", "Not found: Withdrawn"),
    ],
)
def test_an_unreadable_statement_is_refused_with_row_and_cause(old, new, message):
    with pytest.raises(Fatal, match=r"april\.csv") as refusal:
        read(CLASSIC.replace(old, new))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("title", "holds_payments"),
    [
        ("Account:,Utility Account", True),
        ("Account:,Working Account", False),
        ("Account: Working Account", False),
    ],
)
def test_only_a_title_that_names_the_payments_account_speaks_for_it(title, holds_payments):
    assert read(CLASSIC.replace("Account:,Utility Account", title)).lists_payments is holds_payments


def test_one_receipt_cannot_be_two_payments():
    with pytest.raises(Fatal, match="row 5: receipt TDA0000002 is on an earlier row"):
        read(NEWER + NEWER.splitlines()[1].replace("300.00", "400.00"))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    movements=st.lists(st.tuples(st.integers(1, 10**11), st.booleans(), st.integers(0, 10**8)), max_size=8),
    separator=st.sampled_from(",;\t"),
    spelling=st.sampled_from(["%d-%m-%Y %H:%M:%S", "%d/%m/%Y %I:%M:%S %p", "%Y-%m-%d %H:%M:%S"]),
    grouping=st.sampled_from(["", ","]),
    minus=st.sampled_from(["", "-"]),
)
def test_amounts_and_times_are_read_exactly(movements, separator, spelling, grouping, minus):
    start, out = datetime(2026, 1, 1, tzinfo=NAIROBI), io.StringIO()
    lines = [
        Line(f"TDA{number:07}", start + timedelta(seconds=seconds), paid_in, minor)
        for number, (minor, paid_in, seconds) in enumerate(movements)
    ]
    writer = csv.writer(out, delimiter=separator)
    writer.writerow(NEWER.splitlines()[0].split(","))
    for line in lines:
        amount = f"{line.amount_minor // 100:{grouping}}.{line.amount_minor % 100:02}"
        sides = (amount, "") if line.paid_in else ("0.00", minus + amount)
        writer.writerow([line.receipt, line.at.strftime(spelling), "Payment", "Completed", *sides])

    assert read(out.getvalue()).lines == lines
