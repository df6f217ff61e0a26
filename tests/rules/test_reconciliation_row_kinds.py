"""What kind of row each row of a statement is."""

import csv
import io

import pytest

from payonce.mpesa.statements.export_file import read_export

US, STRANGER, PERSON = "600222 - SHAMBA LTD", "888999 - OTHER LTD", "25471****789 - JUMA **** MFANO"
HEADER = ["Receipt No.", "Completion Time", "Transaction Status", "Paid In", "Withdrawn", "Details"]
SALARY = (-3100, f"Salary Payment to {PERSON}", "Salary Payment via API", PERSON)
SALE = (640, f"Merchant Payment Online from {PERSON}", "Pay Merchant Online", US)
TO_WORKING = "Funds Transfer from Utility Account to Working Account"


def read(rows, *, all_columns=True, own_shortcodes=()):
    """Each row is its amount, Details, Reason Type and Other Party Info. They share one receipt."""
    writer = csv.writer(text := io.StringIO())
    titled = [["Short Code:", "600222"], [*HEADER, "Reason Type", "Other Party Info"]]
    writer.writerows(titled if all_columns else [HEADER])
    for amount, *words in rows:
        sides = (amount, "") if amount > 0 else ("", amount)
        writer.writerow(
            ["TDB0000001", "03-04-2026 10:00:00", "Completed", *sides, *words[: 3 if all_columns else 1]]
        )
    return read_export(text.getvalue().encode(), "april.csv", own_shortcodes)


def kinds(rows, **options):
    statement = read(rows, **options)
    others = [row.kind or "unknown" for row in statement.other_rows]
    return " ".join(["payment"] * len(statement.lines) + ["charge"] * len(statement.charges) + others)


@pytest.mark.parametrize("all_columns", [True, False])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(-11, "B2C Payment Charge", "Salary Payment via API", "SP"), SALARY], "payment charge"),
        ([SALARY, (-11, "Business Payment to Customer Charge", "", "SP")], "payment charge"),
        ([SALARY, (-11, "B2C Payment Fee", "", PERSON)], "payment charge"),
        ([(-3, "Pay merchant Charge", "Pay Merchant Online", US), SALE], "payment charge"),
        ([(-640, "Pay Utility Reversal by SHAMBA LTD\\api", "", "")], "payment"),
        (
            [(900, "Business Transfer from MMF Account to Utility Account via WEB by A\\b", "", US)],
            "transfer",
        ),
        ([(900, "Funds Transfer from Utility Account to W", "", US)], "transfer"),
        ([(-900, "Organization Settlement Account to Organ", "", "")], "transfer"),
        ([(900, TO_WORKING, "", US), (-900, TO_WORKING, "", US)], "transfer transfer"),
        ([(900, "Deposit into MMF Control Account from M-PESA", "", "SP")], "deposit"),
        ([(-900, "Agency Withdrawal of funds to Bank", "", "SP")], "withdrawal"),
        (
            [(-900, "Withdraw Funds to Bank", "", "SP"), (-5, "Withdrawal Charge", "", "SP")],
            "charge withdrawal",
        ),
        # Rows of an unknown kind.
        ([(-900, "Overdraft Repayment", "", "")], "unknown"),
        ([(-900, "", "Salary Payment via API", PERSON)], "unknown"),
        ([(-900, "B2C Payment Levy", "Salary Payment via API", "SP")], "unknown"),
        ([SALARY, (-50, "Excise Duty", "Salary Payment via API", PERSON)], "payment unknown"),
        ([SALE, (-50, "Overdraft Repayment", "", US)], "payment unknown"),
        ([SALARY, (-50, f"Tax on payment to {PERSON}", "", "")], "unknown unknown"),
        ([(0, "Adjustment", "", "")], ""),
        # Other people's money, in words that look like our own.
        ([(-90_000, "Consultancy fee", "Business Payment to Customer via API", PERSON)], "unknown"),
        ([(900, "School Fees", "", "")], "unknown"),
        ([SALARY, (-3000, "Loan Repayment", "", "SP")], "payment unknown"),
        ([(-900, "Merchant Account to Customer Account", "", "")], "unknown"),
        ([(-900, "Funds Transfer from Utility Account to C", "", "")], "unknown"),
        ([(-900, f"{TO_WORKING} of {STRANGER}", "", "")], "payment"),
        ([(900, "Pay Bill from JUMA Acc. Utility Account to Working Account", "", "")], "payment"),
        ([(900, "Sent by Utility Account to Working Account", "", "")], "unknown"),
        ([(-900, "Business Payment to SCHOOL FEES", "", "")], "payment"),
        ([(900, "Agency Withdrawal of funds to Bank", "", "SP")], "unknown"),
        ([(-900, "Withdrawal of funds at an agent", "", "")], "unknown"),
    ],
)
def test_both_layouts_give_the_same_kinds(rows, expected, all_columns):
    assert kinds(rows, all_columns=all_columns) == expected


@pytest.mark.parametrize(
    ("rows", "with_all_columns", "with_details_only"),
    [
        ([SALARY, (-11, "New Tariff", "Salary Payment via API", "SP")], "payment charge", "payment unknown"),
        ([(-900, "Consultancy fee", "", PERSON)], "unknown", "charge"),
        ([(-900, "New Product", "", PERSON)], "payment", "unknown"),
        ([(900, "New Product", "Pay Bill Online", US)], "payment", "unknown"),
        ([(900, "Funds movement", "", US)], "transfer", "unknown"),
        (
            [(-900, "Settlement", "Utility Account to Organization Settlement Account", "")],
            "transfer",
            "unknown",
        ),
        ([(900, "Funds received", "Organization Deposit of Funds", "SP")], "deposit", "unknown"),
        ([(-900, TO_WORKING, "", STRANGER)], "unknown", "transfer"),
        ([(-900, "Withdraw Funds to Bank", "", PERSON)], "payment", "withdrawal"),
    ],
)
def test_the_other_columns_decide_where_the_wording_cannot(rows, with_all_columns, with_details_only):
    assert (kinds(rows), kinds(rows, all_columns=False)) == (with_all_columns, with_details_only)


def test_a_transfer_to_our_other_shortcode_is_our_own_move():
    assert kinds([(-900, TO_WORKING, "", STRANGER)], own_shortcodes=["888999"]) == "transfer"


def test_a_rows_details_are_safe_to_show():
    [row] = read([(-900, "Business Withdrawal to Bank 1007000000400\x00 " + "x" * 200, "", "")]).other_rows
    assert row.details == "Business Withdrawal to Bank ***0400 ".ljust(140, "x")
