"""Two copies share one M-Pesa token through Postgres, because each new token kills the last."""

import asyncio
import uuid
from contextlib import AsyncExitStack

import psycopg
import pytest

from payonce.mpesa.tokens import SharedToken
from payonce.providers.transport import Transport
from payonce.runtime.database import Database
from tests.support import eventually_async
from tests.support.adapters import http_reply, provider_database, scripted_server


@pytest.fixture(scope="module")
def database_url(stores):
    with provider_database(stores) as settings:
        yield settings.database_url.get_secret_value()


class Issuer:
    """Hands out token-1, token-2 and so on."""

    def __init__(self):
        self.asked, self.life, self.refusal = 0, "3599", None
        self.first_may_finish = asyncio.Event()
        self.first_may_finish.set()

    async def answer(self, request, writer):
        number = self.asked = self.asked + 1
        if number == 1:
            await self.first_may_finish.wait()
        writer.write(self.refusal or http_reply({"access_token": f"token-{number}", "expires_in": self.life}))


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture
async def copy(database_url, issuer):
    key = str(uuid.uuid4())
    async with scripted_server(issuer.answer) as (url, _), AsyncExitStack() as held:
        transport = Transport(url, 20)
        held.push_async_callback(transport.close)

        async def copy(service="processor", database_url=database_url, **options):
            database = await held.enter_async_context(Database(database_url, service))
            token = SharedToken(transport, database, key, "secret", **options)
            held.push_async_callback(token.close)
            return token

        yield copy


async def all_at_once(*copies):
    return set(await asyncio.gather(*(each.get() for each in copies for _ in range(50))))


async def test_copies_that_start_together_fetch_one_token(copy, issuer):
    assert await all_at_once(await copy(), await copy("recovery")) == {"token-1"}
    assert issuer.asked == 1


async def test_a_token_that_both_saw_rejected_is_replaced_once(copy, issuer):
    copies = await copy(), await copy("recovery")
    await all_at_once(*copies)
    for each in copies:
        each.reject("token-1")
    assert await all_at_once(*copies) == {"token-2"}
    copies[0].reject("token-1")  # a slow call that was still out with the old one
    assert (await all_at_once(*copies), issuer.asked) == ({"token-2"}, 2)


@pytest.mark.parametrize("life", ["100", 100])
async def test_a_token_is_due_for_renewal_before_it_expires(copy, issuer, database_url, life):
    issuer.life = life
    await (await copy()).get()
    with psycopg.connect(database_url) as connection:
        due_in = "select max(extract(epoch from refresh_at - now())) from providers.tokens"
        assert 0 < connection.execute(due_in + " where refresh_at < now() + '1000s'").fetchone()[0] <= 90


async def test_a_token_that_is_due_is_renewed_with_no_call_failing_first(copy, issuer):
    issuer.life = 1
    token = await copy()
    assert await token.get() == "token-1"
    issuer.life = 3599
    await eventually_async(token.get, equals="token-2")


async def test_a_stuck_copy_delays_the_other_only_until_its_claim_runs_out(copy, issuer):
    issuer.first_may_finish.clear()
    stuck = asyncio.create_task((await copy(claim_seconds=1)).get())

    async def asked():
        return issuer.asked

    await eventually_async(asked, equals=1)
    assert await (await copy("recovery")).get() == "token-2"
    issuer.first_may_finish.set()
    late = await stuck
    assert late == "token-2" or late.outcome == "not_sent"
    assert (await (await copy()).get(), issuer.asked) == ("token-2", 2)


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (http_reply(b"", 400), "bad_credentials"),
        (http_reply(b"", 503), "provider_error"),
        (http_reply({}), "no_token"),
    ],
)
async def test_a_failure_is_met_once_by_all_who_wait_and_leaves_the_way_clear(copy, issuer, refusal, reason):
    issuer.refusal = refusal
    [finding] = await all_at_once(await copy(claim_seconds=600))
    assert (finding.outcome, finding.reason, issuer.asked) == ("not_sent", reason, 1)
    issuer.refusal = None
    assert await (await copy("recovery")).get() == "token-2"


async def test_no_token_is_fetched_while_it_could_not_be_shared(copy, issuer, database_url):
    missing = psycopg.conninfo.make_conninfo(database_url, dbname="no_such_database")
    finding = await (await copy(database_url=missing, claim_seconds=0.2)).get()
    assert (finding.outcome, finding.reason, issuer.asked) == ("not_sent", "no_token", 0)


@pytest.mark.parametrize("service", ["ingest", "ledger"])
async def test_other_services_cannot_read_the_token(database_url, service):
    async with Database(database_url, service) as database, database.connection() as connection:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            await connection.execute("select token from providers.tokens")
