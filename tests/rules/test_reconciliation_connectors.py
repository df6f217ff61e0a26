"""Which connectors a statement file belongs to, and which payments it must list."""

import json
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from payonce.increase.connector import IncreaseConnector
from payonce.increase.settings import IncreaseSettings
from payonce.local.environment import applied
from payonce.mpesa.connector import MpesaConnector
from payonce.mpesa.settings import MpesaSettings
from payonce.providers.statements import Line, Statement, StatementReader
from payonce.reconciliation import read_statements
from payonce.runtime.errors import Fatal
from payonce.schemas.requests import Kind

TO_600222 = "Funds Transfer from Utility Account to Working Account,Completed,,5.00,600222 - SHAMBA LTD"
CUSTOMERS, PAYOUTS = {"collection", "refund"}, {"payout"}

PAYBILL = {"shortcode": "600100", "kinds": CUSTOMERS}
WAGES = {"shortcode": "600100", "payout_shortcode": "600222", "kinds": PAYOUTS}
SEPARATE = {"paybill": PAYBILL, "wages": WAGES}
SHARED = {"paybill": PAYBILL, "wages": {"shortcode": "600100", "kinds": PAYOUTS}}
TILL = {"shortcode": "600100", "till_number": "5123456", "payout_shortcode": "600222"}
TILLS = {
    "east": {"shortcode": "600100", "till_number": "5000001", "store_number": "600301"},
    "west": {"shortcode": "600100", "till_number": "5000002", "store_number": "600302"},
}


def connectors(settings):
    with applied({}):
        return {
            name: MpesaConnector(name, MpesaSettings(provider="mpesa", **own))
            for name, own in settings.items()
        }


def export(shortcode):
    title = [f"Short Code:,{shortcode}", "Account:,Utility Account"] if shortcode else []
    header = "Receipt No.,Completion Time,Details,Transaction Status,Paid In,Withdrawn,Other Party Info"
    return "\n".join([*title, header, f"TDA0000001,03-04-2026 10:00:00,{TO_600222}"]).encode()


@pytest.mark.parametrize(
    ("settings", "title", "chosen", "expected"),
    [
        (SEPARATE, "600100", None, {"paybill": CUSTOMERS}),
        (SEPARATE, "600222", None, {"wages": PAYOUTS}),
        (SEPARATE, None, "wages", {"wages": set()}),
        (SHARED, "600100", None, {"paybill": CUSTOMERS, "wages": PAYOUTS}),
        (SHARED, "600100", "wages", {"paybill": CUSTOMERS, "wages": PAYOUTS}),
        (SHARED, None, "wages", {"paybill": set(), "wages": set()}),
        (TILLS, "600302", None, {"west": CUSTOMERS}),
        (TILLS, None, "east", {"east": set()}),
        ({"mpesa": TILL}, "600100", None, {"mpesa": CUSTOMERS}),
        ({"mpesa": TILL}, None, None, {"mpesa": set()}),
        ({"mpesa": TILL | {"store_number": "600300"}}, "600300", None, {"mpesa": CUSTOMERS}),
        ({"mpesa": TILL | {"store_number": "600300"}}, "600100", None, {"mpesa": set()}),
        ({"mpesa": TILL | {"store_number": "600300"}}, "600222", None, {"mpesa": PAYOUTS}),
        ({"mpesa": {}}, "600100", None, {"mpesa": set()}),
    ],
)
def test_a_statement_belongs_to_the_connectors_that_use_its_account(settings, title, chosen, expected):
    [found] = read_statements(export(title), "s.csv", connectors(settings), chosen)
    assert found.kinds == expected


@pytest.mark.parametrize(
    ("settings", "title", "chosen", "message"),
    [
        (SEPARATE, None, None, "s.csv could be a statement of paybill or wages. .* --connector"),
        (TILLS, "600100", None, "could be a statement of east or west"),
        (SEPARATE, "600222", "paybill", "is a statement of wages, and not of paybill"),
        (
            SEPARATE,
            "600999",
            None,
            "shortcode 600999, which is not in the PAYONCE_PAYBILL__ .*PAYONCE_WAGES__",
        ),
        (SEPARATE, "600999", "wages", "not in the PAYONCE_WAGES__ settings"),
        (SEPARATE | {"bare": {}}, "600999", None, "shortcode 600999"),
        (
            SEPARATE,
            None,
            "removed",
            "No connector called removed has statements. Choose from: paybill, wages.",
        ),
        ({"mpesa": TILL}, "600300", None, "set PAYONCE_MPESA__STORE_NUMBER"),
        ({}, None, None, "no connector's provider has statements"),
    ],
)
def test_a_statement_whose_connector_is_in_doubt_is_refused(settings, title, chosen, message):
    with pytest.raises(Fatal, match=message):
        read_statements(export(title), "s.csv", connectors(settings), chosen)


@pytest.mark.parametrize(("pool", "kind"), [("main", "transfer"), ("seller", None)])
def test_a_transfer_to_another_connector_is_an_own_move_only_within_a_pool(pool, kind):
    settings = SEPARATE | {"wages": WAGES | {"pool": pool}}
    [found] = read_statements(export("600100"), "s.csv", connectors(settings))
    assert [row.kind for row in found.statement.other_rows] == [kind]


class BankReader(StatementReader):
    """An outside package's reader. Its files are JSON, with several accounts and currencies in one."""

    def accounts(self):
        return {self.connector.source_account(): {Kind.PAYOUT}}

    def read(self, content, name, own_accounts):
        if not content.startswith(b"["):
            raise Fatal(f"{name} is not JSON.")
        line = Line("B1", datetime(2026, 4, 3, tzinfo=UTC), False, 500)
        return [
            Statement(name, currency, [line], account=account) for account, currency in json.loads(content)
        ]


class BankConnector(IncreaseConnector):
    title = "Bank"
    statement_reader_class = "outside_bank:BankReader"


def test_each_file_finds_its_provider_and_each_of_its_accounts_a_connector(monkeypatch):
    monkeypatch.setitem(sys.modules, "outside_bank", SimpleNamespace(BankReader=BankReader))
    both = connectors({"mpesa": PAYBILL}) | {
        name: BankConnector(name, IncreaseSettings(provider="bank", source_account_number_id=name.upper()))
        for name in ("berlin", "tokyo")
    }

    found = read_statements(b'[["BERLIN", "EUR"], ["TOKYO", "JPY"]]', "s.json", both)
    found += read_statements(export(None), "s.csv", both)

    assert [(*one.kinds, one.statement.currency, one.reader.charge_description) for one in found] == [
        ("berlin", "EUR", "Bank charge"),
        ("tokyo", "JPY", "Bank charge"),
        ("mpesa", "KES", "M-Pesa charge"),
    ]
    with pytest.raises(Fatal, match=r"from M-Pesa: .*Receipt No.* from Bank: notes is not JSON"):
        read_statements(b"a,b\n1,2\n", "notes", both)
    with pytest.raises(Fatal, match="has no statement in it"):
        read_statements(b"[]", "s.json", both)
