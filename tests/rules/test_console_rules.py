"""The console's amount filter, search, labels and timeline, and the page at its former address."""

from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest
from fastapi import FastAPI

from payonce.console import labels
from payonce.console.amount_filter import least_minor, read_amount
from payonce.console.search_terms import account_spellings
from payonce.console.service import PAGES
from payonce.console.templating import money, totals
from payonce.console.timeline import timeline
from payonce.local.environment import applied
from payonce.providers.registry import all_connectors
from payonce.recovery.console_redirect import console_redirect_router
from payonce.runtime.http.problems import Problem
from payonce.schemas.money import MAX_AMOUNT_MINOR
from payonce.schemas.payments import Step, StepEvent


@pytest.mark.parametrize(
    ("typed", "currencies", "minor"),
    [
        ("125.50", ["USD", "KES"], 12_550),
        ("5000", ["UGX"], 5000),
        ("5000.5", ["UGX"], 5001),
        ("1.5", ["BHD"], 1500),
        ("0", ["USD"], 0),
        ("7", [], 7),
        ("9" * 16, ["USD"], MAX_AMOUNT_MINOR),
    ],
)
def test_the_amount_filter_uses_the_currencys_own_decimals(typed, currencies, minor):
    assert least_minor(read_amount(typed), currencies) == minor


def test_the_amount_filter_does_not_guess_between_currencies():
    with pytest.raises(Problem, match="UGX, USD"):
        least_minor(Decimal(10), ["USD", "UGX"])


@pytest.mark.parametrize("typed", ["1,5", "-1", "1e9", "NaN", "9" * 17])
def test_an_amount_must_be_a_plain_number(typed):
    with pytest.raises(ValueError, match="digits"):
        read_amount(typed)


def test_money_is_shown_with_the_currencys_own_decimals():
    rows = [{"amount_minor": 5000, "currency": currency} for currency in ("UGX", "USD", "UGX")]
    assert (money(5000, "UGX"), totals(rows)) == ("UGX 5,000", ["UGX 10,000", "USD 50.00"])


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("0700 000 123", "254700000123"),
        ("+254 (700) 000-123", "254700000123"),
        ("700000123", "254700000123"),
        ("account-001", "account-001"),
        ("", ""),
        ("x" * 200, "x" * 200),
    ],
)
def test_a_search_looks_for_an_account_as_it_is_stored(typed, stored):
    with applied({}):
        assert {typed, stored} <= account_spellings(typed, all_connectors().values())


def test_a_connectors_label_names_its_provider_unless_it_was_removed(request):
    request.addfinalizer(labels.connectors.cache_clear)
    labels.connectors.cache_clear()
    wages = {"PAYONCE_WAGES__PROVIDER": "mpesa", "PAYONCE_WAGES__BASE_URL": "http://127.0.0.1:1"}
    with applied({"PAYONCE_CONNECTORS": '["wages"]'} | wages):
        shown = [labels.provider(name) for name in ("increase", "wages", "removed")]
    assert shown == ["Increase", "wages (M-Pesa)", "removed"]


def test_the_timeline_has_its_own_sentence_for_every_event():
    now = datetime.now(UTC)
    steps = [Step(version=1, at=now, event=event, status="failed", attempt=1) for event in StepEvent]
    assert len({entry.text for entry in timeline(steps, [], [], "wages", "UGX")}) == len(StepEvent)


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("wallet_closed", "The wallet is closed"),
        ("merchant_suspended", "The merchant is suspended"),
        ("wallet_not_found", "The merchant has no such wallet in this currency"),
    ],
)
def test_the_timeline_says_why_a_wallet_refused_a_payment(reason, shown):
    step = Step(version=1, at=datetime.now(UTC), event="requested", status="failed", reason=reason)
    assert [entry.detail for entry in timeline([step], [], [], "wages", "UGX")] == [shown]


def former_address(**environment):
    app = FastAPI()
    with applied(environment):
        app.include_router(console_redirect_router())
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


async def test_every_former_page_says_that_the_console_has_moved():
    pages = [route.path for module in PAGES for route in module.router.routes if "GET" in route.methods]
    async with former_address() as recovery:
        for page in pages:
            answer = await recovery.get(page)
            assert answer.status_code == 410 and "payonce run console" in answer.text, page
        assert (await recovery.get("/api/Nothing")).status_code == 404


async def test_a_bookmark_leads_to_the_same_page_if_the_consoles_address_is_set():
    async with former_address(PAYONCE_CONSOLE_URL="http://127.0.0.1:8083/") as recovery:
        answer = await recovery.get("/cases?view=approval")
    assert answer.status_code == 307
    assert answer.headers["Location"] == "http://127.0.0.1:8083/cases?view=approval"
