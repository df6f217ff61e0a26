"""From a file's cells to checked payouts, and back out through the file of failed rows."""

from dataclasses import replace
from datetime import date

import openpyxl
import pytest

from payonce.cli.send.plan import Payout
from payonce.cli.send.results import RowResult, write_unpaid
from payonce.cli.send.rows import RowContext, load, read_payouts
from payonce.files.tables import TableError
from tests.support.rules import CONNECTORS

PAYERS = {"USD": CONNECTORS["increase"], "KES": CONNECTORS["mpesa"]}
WAGE = Payout(row=2, currency="KES", account="254712345678", amount_minor=150000)


def read(path, text=None):
    if text is not None:
        path.write_text(text)
    return read_payouts(
        load(path),
        RowContext(PAYERS.keys(), PAYERS, "main", None, date(2026, 8, 31)),
    )


@pytest.mark.parametrize(
    "phone", ["0712 345 678", "712345678", "+254712345678", "'0712345678", "712345678.0", "2.54712345678E+11"]
)
def test_a_phone_is_the_same_however_it_was_saved(tmp_path, phone):
    assert read(tmp_path / "a.csv", f"Phone;Currency;Amount\n{phone};kes;1.500,00") == ([WAGE], [])


@pytest.mark.parametrize(
    ("cells", "column", "cause"),
    [
        ("2.54712E+11,KES,500", "beneficiaryAccount", "rounded"),
        (",,9000", "beneficiaryAccount", "total"),
        ("0712345678,EUR,500", "currency", "KES, USD"),
        ("0712345678,KES,500.50", "amount", "never rounded"),
        ("0712345678,KES,-500", "amount", "more than zero"),
        ("0712345678,KES,$500", "amount", "not an amount in KES"),
        ("acme,USD,500", "beneficiaryName", "name"),
        ("0712345678,KES,500,a1", "reference", "row 2"),
        ('0712345678,KES,500,"two\nlines"', "reference", "one line"),
        ("0712345678,KES,500,,other", "treasuryAccountId", "--wallet"),
        ("0712345678,KES,500,,,08/09/2026", "settlementDate", "2026-08-09 or 2026-09-08"),
        ("0712345678,KES,500,,,150127", "settlementDate", "not a date"),
        ("0712345678,KES,500,,,2026-09-30", "settlementDate", "--date 2026-09-30"),
    ],
)
def test_a_bad_row_is_named_with_its_column_and_cause(tmp_path, cells, column, cause):
    text = f"account,currency,amount,reference,wallet,settlementDate\n0712345678,KES,10,A1\n{cells}"
    _, [fault] = read(tmp_path / "a.csv", text)
    assert (fault.row, fault.column) == (3, column)
    assert cause in fault.detail


@pytest.mark.parametrize(
    ("beside", "tails", "refused"),
    [
        ("description", ["12,500", "900,Bonus"], [2]),
        ("description", ["12,500", "45,250"], [2, 3]),
        ("ref", ["KSh 12,500", "KSh 900"], [2]),
        ("ref", ["12,500", "900,E2"], [2]),
        ("grade", ["12,500", "45,000"], [2, 3]),
        ("ref", ["500,101", "750,102"], []),
        ("tax", ["900,120", "800,"], []),
        ("description", ["500.00,101", "900,Bonus"], []),
    ],
)
def test_an_amount_whose_comma_lost_its_quotes_is_not_read_short(tmp_path, beside, tails, refused):
    lines = [f"phone,currency,amount,{beside}", *(f"0712345678,KES,{tail}" for tail in tails)]
    _, faults = read(tmp_path / "a.csv", "\n".join(lines))
    assert [fault.row for fault in faults] == refused


@pytest.mark.parametrize(
    "day", ["2026-09-08T00:00:00", "2026/09/08", "08.09.2026", "9/8/2026", "8-Sep-2026", "September 8, 2026"]
)
def test_a_date_agrees_with_the_option_however_it_is_spelt(tmp_path, day):
    (path := tmp_path / "a.csv").write_text(
        f"Phone;Currency;Amount;SettlementDate\n0712345678;KES;1500;{day}"
    )
    terms = RowContext(
        PAYERS.keys(),
        PAYERS,
        "main",
        date(2026, 9, 8),
        date(2026, 8, 31),
    )
    assert read_payouts(load(path), terms) == ([WAGE], [])


def test_a_bank_account_stored_as_a_number_is_refused_since_it_may_have_lost_zeros(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["name", "account", "routingNumber", "currency", "amount"])
    book.active.append(["A", "0012345", 21000021, "USD", 19.99])
    book.active.append(["B", 12345, 21000021, "USD", 19.99])
    book.save(tmp_path / "a.xlsx")
    [payout], [fault] = read(tmp_path / "a.xlsx")
    assert (payout.account, payout.routing_number, payout.amount_minor) == ("0012345", "021000021", 1999)
    assert (fault.row, fault.column) == (3, "beneficiaryAccount")


@pytest.mark.parametrize("shape", ["[%s]", '{"settlementDate": "2026-08-01", "payments": [%s]}'])
def test_json_is_a_list_or_a_batch(tmp_path, shape):
    payment = '{"beneficiaryAccount": 254712345678, "currency": "KES", "amount": 1500.0, "reference": null}'
    assert read(tmp_path / "a.json", shape % payment) == ([replace(WAGE, row=1)], [])


@pytest.mark.parametrize("text", ["[", "{}", "[]", '[{"amount": 1, "Amount": 2}]', "[1e999999999]"])
def test_json_that_is_no_list_of_payments_is_refused(tmp_path, text):
    with pytest.raises(TableError):
        read(tmp_path / "a.json", text)


def test_failed_rows_hold_no_formula_read_back_the_same_and_never_replace_corrections(tmp_path):
    payout = replace(WAGE, name="=1+1", description='-5, "net"', reference="007")
    failed = [RowResult(payout, "its-id", "failed", "invalid_account")]
    path = write_unpaid(tmp_path / "a.csv", failed)

    assert '"\'=1+1"' in path.read_text()
    assert read(path) == ([replace(payout, given_id="its-id")], [])
    assert write_unpaid(tmp_path / "a.csv", failed) == path
    path.write_text("corrections")
    assert write_unpaid(path, failed).name == "a.failed-2.csv"
    assert path.read_text() == "corrections"


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ('"note": "LONG"', "row 1: a cell has 40,000 characters"),
        ('"LONG": 1', "a field name of over 32,767 characters"),
        ('"note": "MANY"', "over 5,000,000 values"),
    ],
)
def test_an_absurd_json_file_is_refused_by_its_size(tmp_path, member, cause):
    member = member.replace("LONG", "x" * 40_000).replace('"MANY"', f"[{'[],' * 5_000_000}[]]")
    with pytest.raises(TableError, match=cause):
        read(tmp_path / "a.json", f'[{{"phone": "0712345678", "currency": "KES", "amount": 1500, {member}}}]')
