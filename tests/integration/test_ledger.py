"""The ledger alone, on real Kafka and Postgres. Its payments are snapshots put straight on the topic."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
from psycopg import errors
from psycopg.rows import dict_row

from payonce.ingest import wallets
from payonce.local.seed import issue_key
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process
from payonce.schemas.ledger import Journal, journal_hash
from tests.support.api import ledger_client, new_id, payonce
from tests.support.ledger import OperatedWallet
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def ledger(open_stack):
    with open_stack(processes=["ledger"], copies=2) as stack:
        yield stack
        assert not stack.crashes


@pytest.fixture(scope="module")
def http(ledger):
    with ledger_client(ledger) as client:
        yield client


@pytest.fixture
def wallet(http):
    return OperatedWallet(http, "100.00")


def send(stack, *snapshots):
    produce(stack.settings, "payment-status", *snapshots)


def results(stack, wallet, **matching):
    return read_topic(stack.settings, "ledger-result", merchantId=wallet.names["merchantId"], **matching)


def send_and_wait(stack, wallet, *snapshots):
    """Returns once all have been read: a cancel that books nothing follows each down its partition."""
    for key in {one["paymentId"] for one in snapshots}:
        marker = wallet.snapshot("cancelled", 1)
        own = [one for one in snapshots if one["paymentId"] == key]
        produce(stack.settings, "payment-status", *own, marker, key=key)
        eventually(lambda marker=marker: results(stack, wallet, paymentId=marker["paymentId"]))


def test_of_twenty_payouts_only_the_three_that_fit_are_funded(ledger, wallet):
    send(ledger, *(wallet.snapshot("funding", 1) for _ in range(20)))

    eventually(lambda: len(results(ledger, wallet, reason="insufficient_funds")), equals=17)
    funded = results(ledger, wallet, type="ledger.journal", kind="set_aside")
    assert len(funded) == 3
    assert wallet.balances() == {"posted": 10000, "pending": 9000, "available": 1000}

    ends = zip(["succeeded", "failed", "unknown"], funded, strict=True)
    send(ledger, *(wallet.snapshot(status, 4, one["paymentId"]) for status, one in ends))
    eventually(wallet.balances, equals={"posted": 7000, "pending": 3000, "available": 4000})


def test_a_funding_snapshot_that_comes_again_sets_nothing_aside(ledger, wallet):
    refused, cancelled = wallet.snapshot("funding", 1, amountMinor=20000), wallet.snapshot("funding", 1)
    send_and_wait(ledger, wallet, refused, cancelled, cancelled | {"status": "cancelled", "version": 2})
    wallet.post("Deposits", amount="500.00")

    send_and_wait(ledger, wallet, refused, cancelled)

    assert wallet.balances() == {"posted": 60000, "available": 60000}


def test_a_late_success_is_owed_until_money_comes_in(ledger, wallet):
    send(ledger, wallet.snapshot("succeeded", 7, amountMinor=13000))
    eventually(wallet.balances, equals={"owed": 3000})

    wallet.post("Deposits", amount="50")

    assert wallet.balances() == {"posted": 2000, "available": 2000}


def test_a_collection_opens_its_wallet_and_a_payout_does_not(ledger, http):
    wallet = OperatedWallet(http)
    send(ledger, wallet.snapshot("funding", 1))
    eventually(lambda: results(ledger, wallet, type="ledger.refusal", reason="wallet_not_found"))
    assert wallet.get().json()["code"] == "wallet_not_found"

    send(ledger, *(wallet.snapshot("succeeded", 4, kind="collection") for _ in range(10)))

    eventually(wallet.balances, equals={"posted": 30000, "available": 30000})


def test_a_wallet_keeps_the_pool_that_it_was_opened_in(ledger, http):
    wallet = OperatedWallet(http)
    assert wallet.post("Wallets", pool="seller").json()["pool"] == "seller"
    assert wallet.post("Wallets").json()["pool"] == "seller"
    refused = wallet.post("Wallets", pool="main")
    assert (refused.status_code, refused.json()["code"]) == (409, "wallet_in_another_pool")
    reserved = OperatedWallet(http).post("Wallets", pool="unknown")
    assert (reserved.status_code, "reserved" in reserved.text) == (422, True)
    wallet.post("Deposits", amount=100)

    send(ledger, wallet.snapshot("funding", 1), wallet.snapshot("funding", 1, pool="seller"))

    eventually(lambda: results(ledger, wallet, reason="wallet_in_another_pool"))
    eventually(wallet.balances, equals={"posted": 10000, "pending": 3000, "available": 7000})
    assert {one["pool"] for one in results(ledger, wallet, type="ledger.wallet")} == {"seller"}


def test_a_wallet_is_not_closed_while_its_payments_cannot_be_checked(http):
    wallet = OperatedWallet(http, 0)

    assert wallet.close().status_code == 503  # this stack has no processor
    assert wallet.get().json()["status"] == "open"


def test_a_record_that_is_no_snapshot_is_refused_and_blocks_nothing(ledger, wallet):
    good = wallet.snapshot("funding", 1)
    produce(ledger.settings, "payment-status", b"typed into the wrong topic", good, key="one partition")

    eventually(wallet.balances, equals={"posted": 10000, "pending": 3000, "available": 7000})
    [letter] = eventually(lambda: read_topic(ledger.settings, "dead-letter", service="ledger"))
    assert letter["excerpt"] == "typed into the wrong topic"


@pytest.mark.parametrize(("route", "account"), [("Holds", "held"), ("Reserves", "reserved")])
def test_funds_are_kept_back_until_released_once(http, wallet, route, account):
    placed = wallet.post(route, amount="70.00").json()["journalId"]
    assert wallet.balances() == {"posted": 10000, account: 7000, "available": 3000}
    assert wallet.post(route, amount="30.01").json()["code"] == "insufficient_funds"

    def listed(**query):
        query["merchantId"] = wallet.names["merchantId"]
        return [one["id"] for one in http.get(f"/api/{route}", params=query).json()["items"]]

    assert listed() == [placed]
    other = "Holds" if route == "Reserves" else "Reserves"
    assert http.post(f"/api/{other}/{placed}/release").status_code == 404
    with ThreadPoolExecutor(4) as threads:
        releases = list(threads.map(lambda _: http.post(f"/api/{route}/{placed}/release"), range(4)))

    assert {release.json()["sequence"] for release in releases} == {3}
    assert wallet.balances() == {"posted": 10000, "available": 10000}
    assert (listed(), listed(released=True)) == ([], [placed])


def test_concurrent_debits_never_overdraw(wallet):
    def debit(_):
        return wallet.post(
            "Adjustments", direction="debit", amount=30, description="Entered twice"
        ).status_code

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(debit, range(8))) == [201] * 3 + [409] * 5
    assert wallet.balances() == {"posted": 1000, "available": 1000}


@pytest.mark.parametrize(
    ("route", "fields", "status", "code"),
    [
        ("Wallets", {"currency": "ZZZ"}, 422, "invalid_field"),
        ("Deposits", {"amount": "1.005"}, 422, "invalid_amount"),
        ("Deposits", {"amount": -1}, 422, "invalid_amount"),
        ("Deposits", {"amount": 1, "walletId": "other"}, 404, "wallet_not_found"),
        ("Adjustments", {"amount": 1, "direction": "credit"}, 422, "invalid_field"),
    ],
)
def test_a_bad_write_is_refused_and_books_nothing(wallet, route, fields, status, code):
    response = wallet.post(route, **fields)

    assert (response.status_code, response.json()["code"]) == (status, code)
    assert wallet.balances() == {"posted": 10000, "available": 10000}


@pytest.mark.parametrize(
    "query", [{"at": "2026"}, {"at": "2026-08-31T10:00:00"}, {"at": "0001-01-01T00:00:00+23:00"}]
)
def test_a_moment_is_never_guessed(wallet, query):
    assert wallet.get(**query).json()["field"] == "at"


def test_only_operators_get_in(ledger, http):
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            headers = {"Authorization": f"Bearer {ledger.merchant_key}"}
            assert http.request(method, path.format(id=new_id()), headers=headers).status_code == 401, path


def test_a_fee_is_booked_once_for_its_receipt(ledger, http, wallet):
    def outcomes(client, *changes):
        fees = [wallet.names | {"provider": "mpesa", "amount": "60"} | change for change in changes]
        return [one["outcome"] for one in client.post("/api/Fees", json={"fees": fees}).json()["items"]]

    first, second = {"receipt": new_id()}, {"receipt": new_id(), "paymentId": new_id()}
    assert outcomes(http, first, first | {"provider": "M-Pesa"}) == ["booked", "already_booked"]
    with ledger_client(ledger, 1) as colleague:
        again = outcomes(colleague, first, first | {"amount": 61}, second | {"walletId": "other"}, second)

    assert again == ["already_booked", "conflict", "wallet_not_found", "booked"]
    assert wallet.balances() == {"owed": 2000}
    assert outcomes(http, *[first | {"provider": "bank/3fa2c19b77d0"}] * 2) == ["booked", "already_booked"]


def test_the_past_can_be_read_back(http, wallet):
    wallet.post("Holds", amount="10", description="=1+1")
    wallet.post("Adjustments", amount="0.05", direction="debit", description='Zoë, "rounding"')
    lines = wallet.get("/entries").json()["items"]
    assert [(one["changeMinor"], one["availableMinor"]) for one in lines] == [
        (10000, 10000),
        (0, 9000),
        (-5, 8995),
    ]
    held_at = lines[1]["at"]

    assert wallet.balances(at=held_at) == {"posted": 10000, "held": 1000, "available": 9000}
    assert wallet.balances(at="2001-01-01T00:00:00Z") == {}
    assert wallet.get("/entries", **{"from": held_at}).json()["items"] == lines[1:]
    assert wallet.get("/entries", to=held_at).json()["items"] == lines[:1]
    for order, expected in (("oldest", lines), ("newest", lines[::-1])):
        first = wallet.get("/entries", order=order, limit=2).json()
        second = wallet.get("/entries", order=order, limit=2, cursor=first["nextCursor"]).json()
        assert (first["items"] + second["items"], second["nextCursor"]) == (expected, None)

    rows = csv.DictReader(io.StringIO(wallet.get("/entries", format="csv").content.decode("utf-8-sig")))
    assert [(row["change"], row["description"]) for row in rows] == [
        ("100.00", ""),
        ("0.00", "'=1+1"),
        ("-0.05", 'Zoë, "rounding"'),
    ]

    def total_held(at):
        trial = http.get("/api/TrialBalance", params={"at": at}).json()
        assert trial["balanced"]
        [dollars] = [total for total in trial["currencies"] if total["currency"] == "USD"]
        return {one["account"]: one["creditMinor"] for one in dollars["accounts"]}["held"]

    assert total_held(held_at) - total_held(lines[0]["at"]) == 1000


def test_an_export_has_every_line_of_a_long_statement(ledger, wallet):
    send(ledger, *(wallet.snapshot("succeeded", 4, kind="collection", amountMinor=100) for _ in range(2100)))
    eventually(wallet.balances, equals={"posted": 220000, "available": 220000})

    rows = csv.DictReader(io.StringIO(wallet.get("/entries", format="csv").text))

    assert [row["posted"] for row in rows] == [f"{dollars}.00" for dollars in range(100, 2201)]


async def test_a_merchant_sees_its_own_wallets_and_no_operators_name(ledger, http, wallet):
    neighbour = OperatedWallet(http, "7.00")
    neighbour.post("Wallets", walletId="other")
    headers = {
        "Authorization": f"Bearer {issue_key(ledger.database_url, 'ingest', wallet.names['merchantId'])}"
    }
    async with Process("ingest", ledger.settings.model_copy(update={"port": 0})) as process:
        database = await process.enter(Database(ledger.database_url, "ingest"))
        app = httpx.ASGITransport(serve_http(process, database, [wallets.router(database)], ["merchant"]))
        async with httpx.AsyncClient(transport=app, base_url="http://ingest", headers=headers) as client:

            async def get(path, **query):
                query |= {"currency": "USD"} if path else {}
                return (await client.get(f"/api/Wallets{path}", params=query)).json()

            assert (await get("/main", merchantId=neighbour.names["merchantId"]))["field"] == "merchantId"
            assert (await get("/main"))["availableMinor"] == 10000
            assert (await get(""))["items"] == [await get("/main")]
            assert (await get("/other"))["code"] == "wallet_not_found"
            [line] = (await get("/main/entries"))["items"]

    assert (line["amountMinor"], line["actor"]) == (10000, None)
    assert wallet.get("/entries").json()["items"][0]["actor"] == "operator-1"


def next_journal(entries, balances, sequence=2, wallet_id="main"):
    """SQL for a journal on the `wallet` fixture. Each list starts at `available` and ends at `deposits`."""
    return f"""
        insert into ledger.journals
            (merchant_id, wallet_id, currency, sequence, at, kind, amount_minor, entries, balances,
             journal_id, hash)
        values (%(merchantId)s, '{wallet_id}', 'USD', {sequence}, now(), 'deposit', 1,
                row({entries}, 0, 0), row({balances}, 0, 0), gen_random_uuid(), '')"""


ONE_CENT, ONE_CENT_MORE = "1, 0, 0, 0, 0, 0, -1", "10001, 0, 0, 0, 0, 0, -10001"
IMPOSSIBLE = [
    (next_journal("1, 0, 0, 0, 0, 0, 0", "10001, 0, 0, 0, 0, 0, -10000"), "journal_balances"),
    (next_journal("1, null, 0, 0, 0, 0, 0", "10001, null, 0, 0, 0, 0, -10000"), "journal_balances"),
    (next_journal("-10001, 10001, 0, 0, 0, 0, 0", "-1, 10001, 0, 0, 0, 0, -10000"), "never_overdrawn"),
    (next_journal(ONE_CENT, "99999, 0, 0, 0, 0, 0, -99999"), "must follow on"),
    (next_journal(ONE_CENT, ONE_CENT_MORE, sequence=1), "journals_pkey"),
    (next_journal(ONE_CENT, ONE_CENT_MORE, sequence=3), "must follow on"),
    (next_journal(ONE_CENT, ONE_CENT, sequence=1, wallet_id="other"), "must follow on"),
    (
        "insert into ledger.entries (sequence, account, amount_minor) values (1, 'available', 5)",
        "cannot insert",
    ),
    ("insert into ledger.wallets select * from ledger.wallets", "permission denied"),
    ("update ledger.wallet_balances set sequence = 0", "permission denied"),
    ("alter table ledger.journals disable trigger all", "must be owner"),
    ("set session_replication_role = replica", "permission denied"),
]
EDITS = [
    "update ledger.journals set entries.available = 0, entries.deposits = 0",
    "delete from ledger.journals",
    "truncate ledger.journals",
    "update ledger.wallets set balances.available = 1",
    "update ledger.wallets set pool = 'other'",
    "delete from ledger.wallets",
    "delete from ledger.wallet_status_changes",
    "delete from ledger.unbooked",
]


def test_postgres_refuses_an_impossible_book(ledger, wallet):
    with psycopg.connect(ledger.database_url, autocommit=True) as connection:
        for edit in EDITS:
            with pytest.raises(errors.InsufficientPrivilege, match="append-only"):
                connection.execute(edit)
        connection.execute("set role payonce_ledger")
        for statement, refusal in IMPOSSIBLE + [(edit, "permission denied") for edit in EDITS]:
            with pytest.raises(psycopg.Error, match=refusal):
                connection.execute(statement, wallet.names)
        with connection.transaction(force_rollback=True):
            connection.execute(next_journal(ONE_CENT, ONE_CENT_MORE), wallet.names)  # a sound one is taken

    assert wallet.balances() == {"posted": 10000, "available": 10000}


def test_the_chain_can_be_checked_from_the_published_views(ledger, wallet):
    wallet.post("Holds", amount="10", description="Zoë")
    send_and_wait(ledger, wallet, wallet.snapshot("succeeded", 3))

    with psycopg.connect(ledger.database_url, row_factory=dict_row) as connection:
        connection.execute("set role payonce_recovery")
        own = "where merchant_id = %(merchantId)s order by sequence"
        rows = connection.execute(
            f"select to_json(j) from ledger.journal_chain j {own}", wallet.names
        ).fetchall()
        [head] = connection.execute(f"select hash from ledger.wallet_balances {own}", wallet.names)
    previous = ""
    for row in rows:
        previous = journal_hash(previous, vars(Journal(**row["to_json"])))

    assert (len(rows), previous) == (3, head["hash"])


def test_the_command_books_a_repeat_once(ledger, wallet):
    names = (wallet.names["merchantId"], "main", "usd")
    for _ in range(2):
        deposit = payonce("wallets", "deposit", *names, "1250.50", "--key", "wire-17", stack=ledger)
        assert "Available after it: USD 1,350.50" in deposit.stdout, deposit.stderr

    statement = payonce("wallets", "statement", *names, "--json", stack=ledger)

    assert [line["postedMinor"] for line in json.loads(statement.stdout)["items"]] == [10000, 135050]
