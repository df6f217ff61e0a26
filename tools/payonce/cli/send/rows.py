"""Turns a file's rows into payouts, and checks each one as the server will check it."""

import json
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from payonce.cli.send.plan import Payout, folded
from payonce.files import tables
from payonce.files.amounts import Amounts
from payonce.files.tables import Row, Table, TableError
from payonce.providers.interface import AnyConnector, InvalidPayment
from payonce.providers.routing import check
from payonce.schemas.money import to_minor
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested

COLUMNS: tables.Columns = {
    "paymentId": (),
    "beneficiaryName": ("name", "payee"),
    "beneficiaryAccount": ("account", "account number", "phone", "phone number"),
    "routingNumber": ("routing", "routing no", "ABA"),
    "currency": (),
    "amount": (),
    "description": (),
    "reference": ("ref",),
    # The command's options set these two. We read them only to refuse a file that disagrees with the options.
    "treasuryAccountId": ("wallet", "walletId"),
    "settlementDate": (),
}
_REQUIRED = ("beneficiaryAccount", "currency", "amount")
_COLUMN_OF = {
    "amountMinor": "amount",
    "account": "beneficiaryAccount",
    "name": "beneficiaryName",
    "routing_number": "routingNumber",
    "kind": "currency",
}
_MAX_JSON_VALUES = 5_000_000  # more than the payments in a file of the largest size can have
_ANY_ID = "00000000-0000-0000-0000-000000000000"  # real ids are planned later, and no check needs one
_DATE_SPELLINGS = (
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
)
_SCIENTIFIC = re.compile(r"([0-9])[.,]([0-9]+)E\+([0-9]{1,2})", re.IGNORECASE)


@dataclass(frozen=True)
class RowError:
    row: int
    column: str | None
    detail: str


@dataclass(frozen=True)
class RowContext:
    """What the rows are checked against."""

    currencies: Collection[str]  # all that the merchant can pay
    connectors: Mapping[str, AnyConnector]  # for each of those that the file uses
    wallet_id: str
    settlement_date: date | None
    today: date


class _BadCell(Exception):
    def __init__(self, column: str, detail: str) -> None:
        super().__init__(detail)
        self.column = column


def load(path: Path) -> Table:
    data = tables.read_file(path)
    if path.suffix.lower() == ".json":
        table = _json_table(tables.decode(data, path.name), path.name)
    else:
        table = tables.parse_table(data, path.name, COLUMNS, _REQUIRED, amount="amount")
    if not table.rows:
        raise TableError(f"{path.name} has no payments.")
    return table


def currencies_in(table: Table) -> set[str]:
    return {row.text("currency").upper() for row in table.rows if not row.fault}


def read_payouts(table: Table, context: RowContext) -> tuple[list[Payout], list[RowError]]:
    amounts = Amounts((row["amount"] for row in table.rows if not row.fault), context.connectors)
    payouts, errors = [], []
    first_rows: dict[tuple[str, str], int] = {}
    for row in table.rows:
        if row.fault:
            errors.append(RowError(row.number, None, row.fault))
            continue
        try:
            payout = _payout(row, amounts, context)
            if payout.key and (first := first_rows.setdefault(payout.key, row.number)) != row.number:
                raise _BadCell(payout.key[0], f"row {first} has the same one, and it must name one payment.")
            payouts.append(payout)
        except _BadCell as error:
            errors.append(RowError(row.number, error.column, str(error)))
        except InvalidPayment as error:
            errors.append(RowError(row.number, _column(error.field), str(error)))
        except ValidationError as error:
            first_error = error.errors()[0]
            detail = (
                "it must be one line of text." if "pattern" in first_error["type"] else first_error["msg"]
            )
            errors.append(RowError(row.number, _column(str(first_error["loc"][-1])), detail))
    return payouts, errors


def _column(field: str) -> str:
    field = field.removeprefix("counterparty.")
    return _COLUMN_OF.get(field, field)


def _payout(row: Row, amounts: Amounts, context: RowContext) -> Payout:
    for column in _REQUIRED:
        if row[column] == "":
            raise _BadCell(column, "it is empty. If this row is a total or a note, delete it.")
    currency = row.text("currency").upper()
    if currency not in context.connectors:
        raise _BadCell(
            "currency", f"{currency[:20]!r} is not one of {', '.join(sorted(context.currencies)) or 'none'}."
        )
    connector = context.connectors[currency]
    try:
        amount_minor = to_minor(amounts.read(row["amount"], currency), currency)
    except (TableError, ValueError) as error:
        raise _BadCell("amount", str(error)) from None
    _check_against_options(row, context)
    request = PaymentRequested(
        payment_id=_ANY_ID,
        merchant_id="any",
        wallet_id="any",
        kind=Kind.PAYOUT,
        amount_minor=amount_minor,
        currency=currency,
        counterparty=Counterparty(
            account=_account(row, connector.account_type),
            name=_text(row, "beneficiaryName") or None,
            routing_number=_routing_number(row) or None,
        ),
        description=_text(row, "description"),
        reference=_text(row, "reference") or None,
    )
    party = check(request, connector).counterparty
    return Payout(
        currency=currency,
        account=party.account,
        routing_number=party.routing_number,
        amount_minor=amount_minor,
        name=party.name,
        description=request.description,
        reference=request.reference,
        row=row.number,
        given_id=folded(row.text("paymentId")),
    )


def _check_against_options(row: Row, context: RowContext) -> None:
    if (wallet := row.text("treasuryAccountId")) and wallet != context.wallet_id:
        raise _BadCell("treasuryAccountId", f"the file says {wallet[:64]}, and --wallet {context.wallet_id}.")
    if written := row.text("settlementDate"):
        _check_date(written, context)


def _check_date(written: str, context: RowContext) -> None:
    """03/04/2027 has two readings. One must equal `--date`, unless none of the dates is in the future."""
    text = " ".join(re.split(r"[ ,./-]+", re.sub(r"[ T]\d?\d:\d\d.*", "", written)))
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    days = set()
    for spelling in _DATE_SPELLINGS:
        with suppress(ValueError):
            days.add(date(*time.strptime(text, spelling)[:3]))
    if not days:
        raise _BadCell("settlementDate", f"{written[:40]!r} is not a date. Write it as YYYY-MM-DD.")
    asked = context.settlement_date or context.today
    if context.settlement_date not in days and max(*days, asked) > context.today:
        said = " or ".join(map(str, sorted(days)))
        raise _BadCell("settlementDate", f"the file says {said}. Pass --date {said}, or remove it.")


def _text(row: Row, column: str) -> str:
    """Removes the apostrophe that the file of failed rows puts before a formula or a long number."""
    return re.sub(r"^'(?=[=+\-@]|[0-9]+$)", "", row.text(column))


def _account(row: Row, account_type: str) -> str:
    cell, text = row["beneficiaryAccount"], _text(row, "beneficiaryAccount")
    if isinstance(cell, date):
        raise _BadCell("beneficiaryAccount", "it is a date. Format the column as Text and enter it again.")
    # A spreadsheet drops the leading zeros of a number. The provider's plug-in can put a phone's zero back,
    # because a phone has a known length. Nobody can do that for a bank account.
    if account_type != "phone":
        if isinstance(cell, Decimal):
            detail = "it is stored as a number, which drops leading zeros. Store it as text and check it."
            raise _BadCell("beneficiaryAccount", detail)
        return text
    if scientific := _SCIENTIFIC.fullmatch(text):
        if len(scientific[2]) != int(scientific[3]):
            detail = f"a spreadsheet rounded it to {text}. Format the column as Text and enter it again."
            raise _BadCell("beneficiaryAccount", detail)
        return scientific[1] + scientific[2]
    return re.sub(r"^([0-9]+)[.,]00?$", r"\1", text)


def _routing_number(row: Row) -> str:
    text = _text(row, "routingNumber")
    return text.zfill(9) if isinstance(row["routingNumber"], Decimal) else text


def _json_table(text: str, name: str) -> Table:
    """Reads a list of payments, or a batch as the API takes it. Rows are counted from 1."""
    # A valid JSON file can be one long line, so we limit the number of values and not the length of a line.
    if text.count(",") > _MAX_JSON_VALUES:
        raise TableError(f"{name} has over {_MAX_JSON_VALUES:,} values. Check that it is a list of payments.")
    known = tables.headings(COLUMNS)

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if any(len(field) > tables.MAX_CELL_CHARACTERS for field, _ in pairs):
            raise TableError(f"{name} has a field name of over {tables.MAX_CELL_CHARACTERS:,} characters.")
        named = {known.get(tables.heading_key(field), field): value for field, value in pairs}
        if len(named) < len(pairs):
            raise ValueError("an object has the same field twice")
        return named

    try:
        document = json.loads(text, parse_float=_number, parse_int=_number, object_pairs_hook=members)
    except (ValueError, RecursionError) as error:
        raise TableError(f"{name} is not valid JSON: {error}.") from None
    batch = document if isinstance(document, dict) else {"payments": document}
    if not isinstance(payments := batch.pop("payments", None), list):
        raise TableError(f'{name} must be a list of payments, or an object with one under "payments".')
    shared = {field: batch[field] for field in ("treasuryAccountId", "settlementDate") if field in batch}
    rows, fields = [], set(batch)
    for number, payment in enumerate(payments, 1):
        if not isinstance(payment, dict):
            rows.append(Row(number, {}, "it is not an object."))
            continue
        tables.check_cell_lengths((shared | payment).values(), name, number)
        fields |= payment.keys()
        cells = {
            field: value.strip() if isinstance(value, str) else value
            for field, value in (shared | payment).items()
            if field in COLUMNS and value is not None
        }
        odd = [field for field, value in cells.items() if not isinstance(value, str | Decimal)]
        rows.append(Row(number, cells, f"{odd[0]} must be text or a number." if odd else None))
    return Table(rows, sorted(fields & COLUMNS.keys()), sorted(fields - COLUMNS.keys()))


def _number(text: str) -> Decimal:
    # 1e999999999 is valid JSON, but it would take a gigabyte to write it out in full.
    if not re.fullmatch(r"[-0-9.]{1,60}([eE][-+]?[0-9]{1,2})?", text):
        raise ValueError(f"the number {text[:20]} is too long")
    return Decimal(text)
