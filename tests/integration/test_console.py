"""The console, as operators use it: in Chromium, and with a browser that runs no script."""

import csv
import html
import io
import re
import shutil
from contextlib import closing

import httpx
import psutil
import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright
from pydantic import SecretStr

from bench import console as bench
from bench.console import Operator, hidden_fields
from payonce.console.page_requests import COOKIE
from payonce.local import seed
from payonce.local.environment import applied
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from payonce.providers.registry import configured_connectors
from tests.support import eventually
from tests.support.api import ledger_client, payonce, payout, recovery_client
from tests.support.second_app import second_app

SCRIPT = "<script>alert(1)</script>"
FORMULA = "=1+1"
QUIET_CHROMIUM = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def wages(tmp_path_factory):
    """A third connector, in a pool of its own."""
    with second_app(tmp_path_factory.mktemp("wages"), "wages", POOL="acme") as wages:
        yield wages


@pytest.fixture(scope="module")
def stack(open_stack, wages):
    """Not the shared one: these tests act on every open case, pause connectors and stop services."""
    processes = ["ingest", "processor", "recovery", "console", "ledger", "monitor"]
    environment = wages.environment | {
        "PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[1]",
        "PAYONCE_PROVIDER_TIMEOUT_SECONDS": "20",
        "PAYONCE_LEASE_SECONDS": "30",
    }
    with open_stack(processes=processes, copies={"console": 2}, environment=environment) as stack:
        yield stack
        assert not stack.crashes


@pytest.fixture
def simulator(stack):
    with Simulator(stack.simulator_url) as simulator:
        yield simulator


@pytest.fixture
def first(stack):
    with closing(Operator(stack.console_url, stack.operator_keys[0])) as operator:
        yield operator


@pytest.fixture
def second(stack):
    with closing(Operator(stack.console_url, stack.operator_keys[1])) as operator:
        yield operator


def cases_of(stack, **wanted):
    with recovery_client(stack) as api:
        return api.get("/api/Cases", params=wanted).json()["items"]


def stuck(stack, merchant, *names, account="stays_pending", **batch):
    """A case for a payout of KES 1,200 to each of these people."""
    phone = FORCING_ACCOUNTS[account].phone
    fields = {"currency": "KES", "amount": 1200, "beneficiaryAccount": phone}
    merchant.pay(*(payout(beneficiaryName=name, description=name, **fields) for name in names), **batch)
    eventually(lambda: len(cases_of(stack, merchantId=merchant.id)), equals=len(names))
    return cases_of(stack, merchantId=merchant.id)


def seen(*cases):
    return [f"{case['caseId']}:{case['version']}" for case in cases]


def test_an_outages_cases_are_cleared_in_three_actions(stack, simulator):
    # First in the file, since it counts every open case.
    bench.leave_cases(stack, simulator, 60, unpaid=6)
    assert {"cases, next page", "case", "batch", "wallet, KES"} <= set(bench.time_pages(stack, repeats=1))
    assert len(bench.clear_cases(stack, simulator, unpaid=6)) == 3

    closed = cases_of(stack, merchantId=stack.merchant_id, status="closed")
    assert sorted(case["paymentStatus"] for case in closed) == ["failed"] * 6 + ["succeeded"] * 54
    assert simulator.summary()["movements"] == 54


def test_two_operators_decide_a_case_in_chromium_and_the_books_move(stack, merchant):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    [case] = stuck(stack, merchant, SCRIPT)
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM).new_page()
        expect.set_options(timeout=60_000)
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))

        def sign_in(key, address):
            page.goto(stack.console_url + address)
            page.get_by_label("Operator key").fill(key)
            page.keyboard.press("Enter")

        def press(name):
            page.get_by_role("button", name=name, exact=True).click()

        wallet = f"/wallets/{merchant.id}/{merchant.wallet_id}/KES"
        sign_in(stack.operator_keys[0], wallet)
        expect(page.locator("#pending strong")).to_have_text("1,200.00")
        expect(page.locator("#posted strong")).to_have_text("100,000,000.00")

        page.get_by_role("link", name="Cases", exact=True).click()
        page.wait_for_url("**/cases")
        page.get_by_label("Tick every case on this page").check()
        expect(page.get_by_role("row").filter(has_text=merchant.id).get_by_role("checkbox")).to_be_checked()
        page.keyboard.press("/")
        page.keyboard.type(case["paymentId"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"KES 1,200.00 to {SCRIPT}")

        page.get_by_role("radio", name="It succeeded").check()
        page.get_by_label("Evidence").fill("The portal shows it as completed")
        press("Propose this decision")
        press("Approve")
        expect(page.get_by_role("status")).to_contain_text("A second, different operator must approve")
        assert merchant.wallet("KES")["pendingMinor"] == 120_000

        press("Sign out")
        page.wait_for_url("**/sign-in")
        sign_in(stack.operator_keys[1], f"/cases/{case['caseId']}")
        press("Approve")
        # With no reload: the page keeps itself fresh.
        expect(page.locator("#timeline")).to_contain_text("Ledger: KES 1,200.00 paid out")
        expect(page.locator("#timeline")).to_contain_text("operator-2 approved the decision")

        page.get_by_role("link", name=merchant.wallet_id).click()
        expect(page.locator("#pending strong")).to_have_text("0.00")
        expect(page.locator("#posted strong")).to_have_text("99,998,800.00")
    assert complaints == []


def test_no_page_opens_without_a_session(stack, first):
    pages = [address for _, address in bench.addresses(first)]
    with httpx.Client(base_url=stack.console_url, trust_env=False) as stranger:
        csrf = hidden_fields(stranger.get("/sign-in").text)["csrf"]
        for address in (*pages, "/cases.csv", "/wallets/demo/treasury-001/USD/statement.csv"):
            assert stranger.get(address).headers["Location"].startswith("/sign-in?"), address
        for address in ("/cases/preview", "/cases/act", "/providers/mpesa/pause", "/reconcile"):
            assert stranger.post(address, data={"csrf": csrf}).headers["Location"].startswith("/sign-in?")
        for key in ("", "wrong", stack.merchant_key):
            assert stranger.post("/sign-in", data={"csrf": csrf, "key": key}).status_code == 401

        before, key = stranger.cookies[COOKIE], stack.operator_keys[0]
        answer = stranger.post("/sign-in", data={"csrf": csrf, "key": key, "next": "//elsewhere.invalid"})
    assert answer.headers["Location"] == "/"
    cookie = answer.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and key not in cookie and before not in cookie


def test_a_session_works_on_every_copy_until_sign_out_or_revocation(stack):
    key = seed.issue_key(stack.database_url, "recovery", "leaver")

    def is_signed_in(token):
        headers = {"Cookie": f"{COOKIE}={token}"}
        return httpx.get(stack.url("console-2"), headers=headers, trust_env=False, timeout=60).is_success

    with closing(Operator(stack.console_url, key)) as one, closing(Operator(stack.console_url, key)) as two:
        tokens = [operator.http.cookies[COOKIE] for operator in (one, two)]
        one.post("/sign-out")
    assert [is_signed_in(token) for token in tokens] == [False, True]
    assert payonce("operators", "revoke", "leaver", stack=stack).returncode == 0
    assert not is_signed_in(tokens[1])


def test_a_form_needs_its_own_sessions_token(stack, first, second):
    for address in ("/providers/mpesa/pause", "/cases/preview", "/cases/act", "/reconcile", "/sign-out"):
        for fields in ({}, {"csrf": second.csrf}, {"csrf": "é"}):
            assert first.http.post(address, data=fields).status_code == 403
    assert first.http.post("/sign-in", data={"key": stack.operator_keys[1]}).status_code == 403
    assert "Paused by" not in first.get("/")

    assert "Paused by operator-1" in first.post("/providers/mpesa/pause")
    assert "Paused by" not in second.post("/providers/mpesa/resume")
    assert "Paused a connector" in first.get("/audit?operator=operator-1")
    assert "Paused a connector" not in first.get("/audit?operator=operator-2")


def test_names_stay_text_on_every_page_and_export(stack, merchant, first, second):
    cases = stuck(stack, merchant, SCRIPT, FORMULA)
    mine = f"merchant={merchant.id}"
    first.act_on_all(mine, "failed", evidence=SCRIPT)
    [scripted] = [case for case in cases if case["counterparty"]["name"] == SCRIPT]
    wallet = f"/wallets/{merchant.id}/{merchant.wallet_id}/KES"
    batch = merchant.get(f"/api/Payments/{scripted['paymentId']}")["batchId"]
    addresses = (f"/cases?{mine}", f"/cases/{scripted['caseId']}", f"/search?q={batch}", wallet, "/audit")
    pages = [first.get(address) for address in (*addresses, "/search?q=0799 990 009", f"/search?q={SCRIPT}")]
    for page in (*pages, second.post(f"/cases/preview?{mine}", scope="all", action="approve")):
        assert "&lt;script&gt;alert(1)" in page and SCRIPT not in page
    for page in pages:
        assert FORCING_ACCOUNTS["stays_pending"].phone not in page
    for export in (f"/cases.csv?{mine}", f"{wallet}/statement.csv"):
        cells = {cell for row in csv.reader(io.StringIO(first.get(export))) for cell in row}
        assert f"'{FORMULA}" in cells and FORMULA not in cells
    assert "script-src 'self';" in first.http.get("/").headers["Content-Security-Policy"]


def test_a_bulk_action_takes_only_the_cases_and_versions_that_were_seen(stack, merchant, first, second):
    cases = stuck(stack, merchant, "Amina", "Baraka", "Chege", "Dalia")
    second.post("/cases/act", action="assign", owner="operator-2", cases=seen(cases[0]))
    preview = first.post("/cases/preview", scope="ticked", action="failed", cases=seen(*cases[:3]))
    assert "Decide 2 cases" in preview and "KES 2,400.00" in preview and "Leaves out 1 case" in preview
    assert "This fails 2 payments that may have been paid" in preview

    second.post("/cases/act", action="recheck", cases=seen(cases[1]))
    assert first.http.post("/cases/act", data=hidden_fields(preview)).status_code == 422  # no evidence
    outcome = first.post("/cases/act", **hidden_fields(preview), evidence="Not in the portal")
    assert "Proposed a decision on 1 case" in outcome and "Left out 1 case" in outcome
    waiting = cases_of(stack, merchantId=merchant.id, awaitingApproval=True)
    assert [case["caseId"] for case in waiting] == [cases[2]["caseId"]]

    mine = f"/cases/preview?merchant={merchant.id}"
    assert "No case allows this" in first.post(mine, scope="all", action="approve")
    assert "No case allows this" in first.post(mine, scope="all", action="resend")


def test_every_batch_is_on_one_of_the_pages(merchant, first):
    batches = [merchant.pay(payout(), settlementDate="2099-01-01") for _ in range(23)]
    for batch in batches:
        merchant.wait_for(batch["payments"][0]["paymentId"], "scheduled")
    newest = first.get(f"/batches?merchant={merchant.id}")
    older = first.get(html.unescape(re.search(r'rel="next" href="([^"]+)"', newest)[1]))
    listed = re.findall(rf'href="/batches/{merchant.id}/([^"]+)"', newest + older)
    assert sorted(listed) == sorted(batch["batchId"] for batch in batches)
    assert (newest + older).count("0 of 1 final") == 23 and 'rel="next"' not in older


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/cases?amount=1,5", 422),
        ("/cases?cursor=nonsense", 422),
        ("/cases?since=0001-01-01T00:00", 422),
        ("/search?q=%00", 422),
        ("/payments/7", 422),
        ("/payments/00000000-0000-4000-8000-000000000001", 404),
        ("/batches/demo/00000000-0000-4000-8000-000000000001", 404),
        ("/wallets/demo/none/USD", 404),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(first, address, status):
    answer = first.http.get(address)
    assert answer.status_code == status and '<p role="alert">' in answer.text


def test_an_uploaded_statement_settles_a_case(stack, merchant, simulator, first):
    body = {"kind": "collection", "walletId": merchant.wallet_id, "amount": 731, "currency": "KES"}
    phone = FORCING_ACCOUNTS["both_lost"].phone
    merchant.http.post("/api/Payments", json=body | {"counterparty": {"account": phone}})
    [case] = eventually(lambda: cases_of(stack, merchantId=merchant.id))

    def upload(name, content):
        fields = {"csrf": first.csrf, "apply": "true"}
        return first.http.post("/reconcile", data=fields, files={"statement": (name, content)})

    refused = upload("notes.csv", b"not,a\nstatement,at all\n")
    assert refused.status_code == 422 and "Receipt No." in refused.text
    report = upload("<img src=x>.csv", simulator.statement()).url.path
    eventually(lambda: "Running" not in first.get(report))
    assert "Applied" in first.get(report)
    assert "Transfer between your accounts" in first.get(report).partition('id="own-moves"')[2]
    assert not any("<img src=x>" in first.get(address) for address in (report, "/reconcile", "/audit"))
    merchant.wait_for(case["paymentId"], "succeeded")
    assert "Statement from M-Pesa: paid" in first.get(f"/payments/{case['paymentId']}")


def test_a_paid_transfer_is_found_by_the_banks_id_for_it(merchant, first):
    merchant.pay(payment := payout())
    paid = merchant.wait_for(payment["paymentId"], "succeeded")
    assert paid["paymentId"] in first.get(f"/search?q={paid['providerReference']}")


def test_an_outage_shows_on_its_providers_chart(stack, merchant, simulator, first):
    def chart(provider):
        return re.search(rf'id="provider-{provider}".*?</section>', first.get("/"), re.DOTALL)[0]

    assert '<rect class="outage"' not in chart("increase")
    simulator.fault("error_before_acting", provider="increase")
    merchant.pay(*(payout() for _ in range(20)))
    eventually(lambda: '<rect class="outage"' in chart("increase"))
    assert '<rect class="unanswered"' in chart("increase") and "Not answering" in chart("increase")
    assert '<rect class="outage"' not in chart("mpesa")


def test_the_consoles_process_holds_no_provider_secret(stack):
    with applied(stack.environment):
        fields = [value for one in configured_connectors().values() for _, value in one.settings]
    secrets = {value.get_secret_value() for value in fields if isinstance(value, SecretStr)}

    def held_by(name):
        return secrets & set(psutil.Process(stack.pids[name]).environ().values())

    assert len(secrets) >= 12 and held_by("processor") == secrets
    assert held_by("console") == held_by("console-2") == set()


def test_these_tests_run_the_console_under_its_own_database_role(stack):
    """This role cannot switch to another, so a page that lacks a grant fails its test."""
    for name in ("console", "console-2"):
        url = psutil.Process(stack.pids[name]).environ()["PAYONCE_DATABASE_URL"]
        with psycopg.connect(url) as connection:
            roles = connection.execute("select rolname from pg_roles where pg_has_role(oid, 'member')")
            assert roles.fetchall() == [("payonce_console",)]


def test_each_connector_has_its_own_card_pause_and_cases_even_after_it_is_removed(stack, merchant, first):
    def card(name):
        return re.search(rf'id="provider-{name}".*?</section>', first.get("/"), re.DOTALL)[0]

    wallet = {"merchantId": merchant.id, "walletId": "payroll", "currency": "KES"}
    with ledger_client(stack) as ledger:
        ledger.post("/api/Wallets", json=wallet | {"pool": "acme"}).raise_for_status()
        ledger.post(
            "/api/Deposits", json=wallet | {"amount": 5000, "description": "Float"}
        ).raise_for_status()
    [case] = stuck(stack, merchant, "Wanjiru", wallet_id="payroll")
    assert "wages (M-Pesa)" in card("wages") and "<code>acme</code>" in card("wages")
    eventually(lambda: "<dt>Submits</dt><dd>1</dd>" in card("wages"))
    assert "<dt>Submits</dt><dd>1</dd>" not in card("mpesa")

    first.post("/providers/wages/pause")
    assert "Paused by" in card("wages") and "Paused by" not in card("mpesa")
    table = payonce("providers", "list", stack=stack).stdout
    assert ["wages", "mpesa", "acme", "held"] in [line.split()[:4] for line in table.splitlines()]
    first.post("/providers/wages/resume")
    status = payonce("status", case["paymentId"], stack=stack, env={"PAYONCE_MERCHANT_KEY": merchant.key})
    assert re.search(r"^Connector +wages$", status.stdout, re.MULTILINE)

    filters = {"provider=wages": True, "provider=mpesa": False, "amount=1200": True, "amount=1200.01": False}
    filters |= {"currency=KES&amount=1200": True, "currency=USD": False}
    assert {query: "Wanjiru" in first.get(f"/cases?{query}") for query in filters} == filters
    page = first.get(f"/payments/{case['paymentId']}")
    assert "Short code" in page and "Not in the console" not in page

    stack.children["console-2"].environment |= {"PAYONCE_CONNECTORS": "[]", "PAYONCE_WAGES__PROVIDER": ""}
    stack.restart("console-2")
    with closing(Operator(stack.url("console-2"), stack.operator_keys[0])) as without_wages:
        assert 'id="provider-wages"' not in without_wages.get("/")
        assert '<option value="wages">' in without_wages.get("/cases")
        page = without_wages.get(f"/payments/{case['paymentId']}")
    assert "Wanjiru" in page and "Not in the console" in page and "Attempt 1 was claimed" in page


def test_recoverys_address_leads_a_browser_to_the_console(stack):
    page = httpx.get(f"{stack.recovery_url}/cases?view=mine", follow_redirects=True, trust_env=False)
    assert page.url == f"{stack.console_url}/sign-in?next=%2Fcases%3Fview%3Dmine"


def test_without_recovery_the_console_changes_no_case_but_can_still_pause(stack, merchant, first):
    def readiness():
        return httpx.get(f"{stack.console_url}/readyz", trust_env=False).raise_for_status().json()

    [case] = stuck(stack, merchant, "Otieno")
    stack.stop("recovery")
    try:
        eventually(lambda: "Recovery is not running" in str(readiness().get("warnings")))
        assert "console: Recovery is not running" in payonce("status", stack=stack).stdout
        action = {
            "csrf": first.csrf,
            "action": "failed",
            "evidence": "Not in the portal",
            "cases": seen(case),
        }
        refused = first.http.post("/cases/act", data=action)
        assert refused.status_code == 503
        assert "The recovery service is not running" in refused.text and "Nothing was changed" in refused.text
        for address in ("/", f"/payments/{case['paymentId']}", f"/search?q={case['paymentId']}"):
            assert "The recovery service is not running" in first.get(address)
        assert "Paused by operator-1" in first.post("/providers/wages/pause")
    finally:
        stack.start("recovery")
    eventually(lambda: "warnings" not in readiness())
    assert cases_of(stack, merchantId=merchant.id, awaitingApproval=True) == []
    assert "Paused by operator-1" in first.get("/")
    first.post("/providers/wages/resume")


def test_pages_say_which_service_is_away_and_show_the_rest(stack, merchant, first):
    # Last in the file: it leaves two services stopped.
    [case] = stuck(stack, merchant, "Zawadi")
    stack.stop("processor")
    stack.stop("ledger")
    eventually(lambda: "The ledger service is not running" in first.get("/wallets"))
    for address in ("/", "/batches", "/search?q=0799990009"):
        assert "The processor service is not running" in first.get(address)
    assert "No final answer" in first.get("/") and "Zawadi" in first.get("/cases")
    page = first.get(f"/cases/{case['caseId']}")
    assert "The ledger service is not running" in page and "Attempt 1 was claimed" in page

    merchant.pay(*(payout() for _ in range(30)))
    lag = r'payment-requested</td><td class="num">(\d+)<'
    eventually(lambda: any(int(behind) >= 30 for behind in re.findall(lag, first.get("/"))))
