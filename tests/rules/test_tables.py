"""Files as people save them, and amounts as people write them."""

import io
import zipfile
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from payonce.files import tables
from payonce.files.amounts import Amounts
from payonce.files.tables import TableError, parse_table

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def read(data):
    data = data.encode() if isinstance(data, str) else data
    table = parse_table(data, "file", {"name": ["payee"], "netAmount": []}, ["name", "netAmount"])
    return [(row.number, row.text("name"), row.text("netAmount")) for row in table.rows]


def workbook(*sheets, **stray):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for address, value in stray.items():
            sheet[address] = value
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "number"),
    [
        ("name,netAmount\nZoë,0.3", 2),
        ("\ufeffname;netAmount\r\nZoë;0.3\r\n", 2),
        ("NET_AMOUNT\t Payee \r0.3\t Zoë \r", 2),
        ('sep=;\nWages, June\n\n"Name";"Net amount";\n;;\n"Zoë";"0.3";\n\n', 6),
        ("name,netAmount\nZoë,0.3,\n", 2),
        (
            workbook([["Notes"]], [[], ["June"], [None, "Name", "Net Amount"], [], [None, "Zoë", 0.1 + 0.2]]),
            5,
        ),
    ],
    ids=["plain", "windows", "tabs", "titled", "trailing", "workbook"],
)
def test_every_saving_gives_the_same_row_under_its_own_number(data, number):
    assert read(data) == [(number, "Zoë", "0.3")]


REFUSED = {
    "Save it as": "name,netAmount\nZoë,1".encode("cp1252"),
    "not UTF-8": "name,netAmount\nZoë,1".encode("utf-16"),
    "Not found: netAmount": "name,gross\nA,1",
    "needs a header": "",
    "both mean name": "name,payee,netAmount\nA,B,1",
    "row 3: check the quotation": 'name,netAmount\nA,1\n"B,2\nC,3',
    "Row 2: it has a cell with no heading": "name,netAmount\nA,1,200",
    "Row 3: it has a cell with no heading": "name,netAmount,note\nA,5,\nB,1,200,",
    "1,200 may be one number": "name,netAmount,note\nA,5\nB,1,200",
    "more than one table": workbook([["name", "netAmount"]], [["name", "netAmount"]]),
    "stray cells": workbook([["name", "netAmount"]], XFD1048576=1),
    "cannot be opened": workbook([["name", "netAmount"]])[:500],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_cause(cause):
    with pytest.raises(TableError, match=cause):
        read(REFUSED[cause])


def with_long_text(rows, characters, *, shared=False):
    """A workbook whose cell LONG is longer than Excel or openpyxl would write."""
    with (
        zipfile.ZipFile(io.BytesIO(workbook(rows))) as old,
        zipfile.ZipFile(data := io.BytesIO(), "w") as new,
    ):
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b"LONG", b"x" * characters))
        if shared:
            new.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 400_000}</t></si></sst>")
    return data.getvalue()


HEADER = "name,netAmount\n"
ABSURD = {
    "one-cell": (HEADER + "A," + "1" * 200_000, "row 2: it is longer than 100,000 characters"),
    "empty-cells": (HEADER + "A,1" + "," * 200_000, "row 2: it is longer than 100,000 characters"),
    "far-down": (HEADER + "A,1\n" * 60_000 + "1," * 60_000, "row 60002: it is longer than"),
    "above-the-header": ("x," * 200_000 + "\n" + HEADER, "row 1: it is longer than"),
    "over-many-lines": (HEADER + "A,1," + '"\n",' * 50_000, "row 2: it is longer than"),
    "long-cell": (HEADER + "x" * 40_000 + ",1", "row 2: a cell has 40,000 characters"),
    "empty-lines": (HEADER + "\n" * 300_000, "spans over 250,000 cells"),
    "workbook-cell": (
        with_long_text([["name", "netAmount"], ["LONG", 1]], 40_000),
        "row 2: a cell has 40,000",
    ),
    "workbook-title": (with_long_text([["LONG"], ["name", "netAmount"]], 40_000), "row 1: a cell has 40,000"),
    "shared-string": (with_long_text([["name", "netAmount"]], 0, shared=True), "a cell of over 32,767"),
}


@pytest.mark.parametrize("case", ABSURD)
def test_an_absurd_line_or_cell_is_refused_by_its_size(case, monkeypatch):
    monkeypatch.setattr(tables, "MAX_SHEET_CELLS", 250_000)
    data, cause = ABSURD[case]
    with pytest.raises(TableError, match=cause):
        read(data)


def test_the_longest_cell_and_the_widest_row_of_excel_are_read():
    name = "x" * 32_767
    assert read(HEADER + f"{name},1{',' * 16_382}\n" * 5) == [(row, name, "1") for row in range(2, 7)]
    assert read(workbook([["name", "netAmount"], [name, 1]])) == [(2, name, "1")]


def test_size_is_limited_packed_and_unpacked(monkeypatch):
    monkeypatch.setattr(tables, "MAX_FILE_BYTES", 10_000)
    monkeypatch.setattr(tables, "MAX_UNPACKED_BYTES", 100_000)
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 100_001)
    with pytest.raises(TableError, match="unpacks to over"):
        read(data.getvalue())
    with pytest.raises(TableError, match="over the limit"):
        read("name,netAmount\n" * 1000)


@pytest.mark.parametrize(
    ("cell", "others", "amount"),
    [
        ("1,234.50", [], "1234.5"),
        ("1.234,50", [], "1234.5"),
        ("1\u202f234,5", [], "1234.5"),
        ("1'234", [], "1234"),
        ("1,234,567", [], "1234567"),
        ("1,234", ["9.50"], "1234"),
        ("1.234", ["9,50"], "1234"),
        ("1.234", ["KES 9,50"], "1234"),
        ("-20.00", [], "-20"),
        ("(20.00)", [], "-20"),
        ("Ksh. 20", [], "20"),
        (Decimal("1.234"), ["9,50"], "1.234"),
    ],
)
def test_an_amount_is_read_exactly(cell, others, amount):
    assert Amounts([cell, *others], ["KES"]).read(cell, "KES") == Decimal(amount)


@pytest.mark.parametrize("others", [[], ["500", "2,000"], ["9.50", "9,50"], [Decimal("9.5")]])
@pytest.mark.parametrize("cell", ["1,234", "1.234"])
def test_an_amount_that_its_column_does_not_settle_is_refused_by_name(cell, others):
    with pytest.raises(TableError, match=f"'{cell}' is ambiguous"):
        Amounts([cell, *others]).read(cell)


def test_one_mistyped_amount_does_not_shrink_the_others():
    with pytest.raises(TableError, match="'15,000' is ambiguous"):
        Amounts(["15,000", "20,000", "18,00"]).read("15,000")


@pytest.mark.parametrize("cell", ["", "-", ".", "1e3", "NaN", "12 34", "1,23,4", "1,234.567,8", "$5", "5%"])
def test_what_is_not_an_amount_in_its_currency_is_refused(cell):
    with pytest.raises(TableError):
        Amounts([cell], ["KES", "USD"]).read(cell, "KES")


@pytest.mark.parametrize(
    ("currency", "cells"),
    [
        ("KES", ["KES 20", "kes20", "KSh20", "Ksh.20", "KShs 20", "KSHS. 20", "20 Ksh", "20 kshs.", "20KES"]),
        ("USD", ["$20", "$ 20.00", "US$20", "us$ 20", "20$", "20 US$", "USD 20"]),
        ("UGX", ["USh 20", "UShs. 20", "20 UGX"]),
        ("EUR", ["€20", "20,00 €"]),
        ("XOF", ["20 F CFA", "20 FCFA"]),
        ("ZMW", ["K20"]),
    ],
)
def test_a_currency_may_be_written_as_its_users_write_it(currency, cells):
    assert {Amounts([cell], [currency]).read(cell, currency) for cell in cells} == {20}


@pytest.mark.parametrize(("currency", "cell"), [("ZMW", "20K"), ("UGX", "KSh 20"), ("EUR", "$20")])
def test_a_multiplier_or_the_symbol_of_another_currency_is_refused(currency, cell):
    with pytest.raises(TableError, match=f"not an amount in {currency}"):
        Amounts([cell], ["EUR", "KES", "UGX", "USD", "ZMW"]).read(cell, currency)


@pytest.mark.parametrize("cell", ["15,000", "15.000", "USh 15,000", "15 000", "15000", "15,000.00"])
def test_a_currency_with_no_decimals_needs_no_other_cell_to_show_its_thousands(cell):
    assert Amounts([cell, "900"], ["UGX"]).read(cell, "UGX") == 15000


def test_a_column_that_shows_three_decimals_is_not_multiplied_by_a_thousand():
    with pytest.raises(TableError, match=r"ambiguous.*digits only"):
        Amounts(["500.000", "1500.000"], ["UGX"]).read("500.000", "UGX")


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 10**9), st.sampled_from([0, 1, 2, 3])), min_size=1, max_size=4),
    st.sampled_from([",.", ".,", " ,", " .", "'."]),
)
def test_a_column_in_one_convention_is_read_rightly_or_called_ambiguous(figures, marks):
    values = [Decimal(digits).scaleb(-places) for digits, places in figures]
    cells = [f"{value:,f}".translate(str.maketrans(",.", marks)) for value in values]
    amounts = Amounts(cells)
    for cell, value in zip(cells, values, strict=True):
        try:
            assert amounts.read(cell) == value
        except TableError as error:
            assert "ambiguous" in str(error)
            assert value.as_tuple().exponent == -3 or not any(places in (1, 2) for _, places in figures)
