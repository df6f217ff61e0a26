"""The directory's rules, on a real database with no process running."""

import asyncio
import json
import random
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from pydantic import TypeAdapter

from payonce.directory import catch_up, holders
from payonce.providers import unsent_holds
from payonce.providers.gate_store import observe_evidence, read_gate
from payonce.runtime import migrations
from payonce.runtime.database import Database
from payonce.runtime.directory_store import save
from payonce.runtime.errors import Outage
from payonce.runtime.keys import digest, find_holder
from payonce.schemas.directory import (
    AuditEntry,
    DirectoryRecord,
    KeyIssued,
    KeysRevoked,
    MerchantStatusSet,
    PauseSet,
)
from payonce.schemas.evidence import Evidence, PasswordResult, Source
from payonce.schemas.requests import Kind
from tests.support.api import new_id
from tests.support.in_process import query

RECORD = TypeAdapter(DirectoryRecord)
NOON = datetime(2026, 8, 31, 12, tzinfo=UTC)


def session(settings, schema, role=None):
    return Database(settings.database_url.get_secret_value(), schema, role=role, uses_clock=False).session()


def as_if_restored(settings):
    query(settings, "update directory.caught_up set database_start = 'an earlier start'")


async def catch_up_from(settings, *batches):
    async with session(settings, "directory", "processor") as connection:
        for records in batches:
            await catch_up.apply(connection, records)
        await catch_up.finish(connection)


def take_outbox(settings):
    """What the publisher would put on the topic."""
    rows = query(
        settings, "with taken as (delete from directory.outbox returning *) select * from taken order by id"
    )
    lines = [line for _, events in rows for line in events.split("\n")]
    return [RECORD.validate_json(line.split("\t")[2], extra="forbid") for line in lines]


async def test_records_give_the_same_directory_in_any_order(settings):
    def hours(count):
        return NOON + timedelta(hours=count)

    def key(letter, at):
        return KeyIssued(type="merchant.key_issued", id=letter * 64, at=at, holder="shop")

    def revoked(key_id, at):
        name = f"shop/{key_id or 'all'}"
        return KeysRevoked(type="merchant.keys_revoked", id=name, at=at, holder="shop", key_id=key_id)

    records = [
        *(key("a", hours(0)), revoked(None, hours(1)), key("b", hours(2)), revoked(None, hours(3))),
        *(key("c", hours(4)), key("d", hours(6)), revoked("d" * 12, hours(5))),
        MerchantStatusSet(id="shop", at=hours(1), status="active"),
        MerchantStatusSet(id="shop", at=hours(2), status="suspended"),
        PauseSet(id="decided", at=hours(1)),
        PauseSet(id="decided", at=hours(2), paused_by="ann"),
        PauseSet(id="decided", at=hours(9), adopted_at=hours(9)),
        PauseSet(id="adopted", at=hours(1), adopted_at=hours(1), paused_by="bob"),
        PauseSet(id="adopted", at=hours(9), adopted_at=hours(9)),
    ]
    for seed in range(10):
        dice = random.Random(seed)
        shuffled, cut = dice.sample(records * 2, 2 * len(records)), dice.randrange(len(records))
        query(settings, "delete from directory.records; delete from providers.gates")
        await catch_up_from(settings, shuffled[:cut], *([one] for one in shuffled[cut:]))
        assert query(settings, "select digest from directory.live_keys") == [("c" * 64,)]
        assert query(settings, "select * from directory.suspended_merchants") == [("shop",)]
        gates = query(settings, "select provider, state ->> 'heldBy' from providers.gates")
        assert dict(gates) == {"decided": "ann", "adopted": "bob"}


async def test_what_is_stopped_before_the_catch_up_stays_stopped_even_if_the_clock_is_behind(settings):
    as_if_restored(settings)
    async with session(settings, "recovery") as connection, connection.transaction():
        await unsent_holds.hold_unsent(connection, "wages", "ann")
    async with session(settings, "ingest") as connection:
        await holders.set_merchant_status(connection, "shop", "suspended")
        await holders.revoke_keys(connection, "merchant", "shop")
        replacement = await holders.issue_key(connection, "merchant", "shop")
        with pytest.raises(Outage):
            await find_holder(connection, "merchant", digest(replacement))

    ahead = datetime.now(UTC) + timedelta(hours=1)
    topic = [
        PauseSet(id="wages", at=ahead),
        MerchantStatusSet(id="shop", at=ahead, status="active"),
        KeyIssued(type="merchant.key_issued", id="a" * 64, at=NOON, holder="shop"),
    ]
    await catch_up_from(settings, topic)
    # After a second restore, the topic alone must give the same answers.
    topic += take_outbox(settings)
    for _ in range(2):
        async with session(settings, "recovery") as connection:
            assert (await read_gate(connection, "wages")).held_by == "ann"
        assert query(settings, "select provider from providers.unsent_holds") == [("wages",)]
        assert query(settings, "select * from directory.suspended_merchants") == [("shop",)]
        assert query(settings, "select digest from directory.live_keys") == [(digest(replacement),)]
        query(settings, "truncate directory.records, providers.gates, providers.unsent_holds")
        await catch_up_from(settings, topic)

    async with session(settings, "recovery") as connection, connection.transaction():
        await unsent_holds.resume(connection, "wages")
    await catch_up_from(settings, topic)
    assert query(settings, "select paused_by from directory.pauses") == [(None,)]


async def test_a_refused_password_stays_refused_after_a_restore_until_someone_resumes(settings):
    async def refused_after_a_restore():
        topic.extend(take_outbox(settings))
        query(settings, "truncate directory.records, providers.gates")
        await catch_up_from(settings, topic)
        async with session(settings, "processor") as connection:
            return list((await read_gate(connection, "wages")).password.refused)

    topic, now = [], datetime.now(UTC)
    refusal = Evidence.model_construct(
        source=Source.QUERY, at=now, password=PasswordResult(accepted=False, digest="wrong", called_at=now)
    )
    async with session(settings, "processor") as connection, connection.transaction():
        await observe_evidence(connection, "wages", [(Kind.PAYOUT, refusal)], now)
    assert await refused_after_a_restore() == ["wrong"]
    async with session(settings, "recovery") as connection, connection.transaction():
        await unsent_holds.resume(connection, "wages")
    assert await refused_after_a_restore() == []


async def test_each_role_writes_only_its_own_records(settings):
    operator_key = KeyIssued(type="operator.key_issued", id="a" * 64, at=NOON, holder="ann")
    merchant_key = KeyIssued(type="merchant.key_issued", id="b" * 64, at=NOON, holder="shop")
    entry = AuditEntry(id=new_id(), at=NOON, operator="ann", action="signed_in", subjects=("ann",))
    refused = {
        "ingest": [operator_key, entry, PauseSet(id="wages", at=NOON)],
        "ledger": [operator_key, merchant_key],
        "recovery": [merchant_key],
    }
    for role, records in refused.items():
        async with session(settings, role) as connection:
            for record in records:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    await save(connection, [record])
    async with session(settings, "ingest") as connection:
        for statement in (
            "select directory.keep_winners('[]')",
            "select directory.store_and_queue('[]')",
            "delete from directory.records",
            "insert into directory.outbox (events) values ('')",
            "update directory.caught_up set database_start = null",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                await connection.execute(statement)

    as_if_restored(settings)
    for role in ("ingest", "processor", "ledger"):
        with pytest.raises(Outage, match="has not caught up"):
            async with session(settings, role) as connection:
                await connection.execute("select from directory.suspended_merchants")
                await connection.execute("select directory.require_current()")


def test_adopting_an_old_backup_overrides_nothing_and_doubles_nothing(settings):
    kept, removed = new_id(), new_id()

    def migrate_old_tables():
        query(settings, "delete from directory.records")
        query(settings, migrations.script(settings))
        return take_outbox(settings)

    def add_endpoint(endpoint_id):
        columns = "ingest.webhook_endpoints (endpoint_id, merchant_id, url, secret)"
        url = "https://shop.example/path-token?key=query-token"
        query(settings, f"insert into {columns} values (%s, 'hooked', %s, 'whsec_x')", endpoint_id, url)

    add_endpoint(kept)
    query(
        settings,
        f"""
        insert into ingest.keys (digest, holder) values ('{"a" * 64}', 'shop'), ('{"b" * 64}', 'shop');
        insert into recovery.keys (digest, holder) values ('{"c" * 64}', 'ann');
        insert into ledger.wallets (merchant_id, wallet_id, currency, opened_at)
            values ('keyless', 'w', 'USD', now());
        insert into recovery.audit (operator, action, subject)
            select 'ann', 'case.approved', gen_random_uuid() from generate_series(1, 5001);
        insert into providers.gates values ('wages', '{{"heldBy": "ann"}}');
        update ingest.keys set revoked_at = now() where digest like 'a%'
        """,
    )
    upgrade = migrate_old_tables()
    assert {one.id for one in upgrade if one.type == "merchant.added"} == {"shop", "keyless", "hooked"}
    published = json.dumps([one.model_dump(mode="json") for one in upgrade])
    assert [text for text in ("whsec_", "path-token", "query-token") if text in published] == []
    assert [one.scheme_and_host for one in upgrade if one.type == "endpoint.added"] == [
        "https://shop.example"
    ]
    query(settings, migrations.script(settings))
    assert take_outbox(settings) == []

    # The backup is from before the revocation, the pause and the removal of an endpoint.
    add_endpoint(removed)
    query(settings, "update ingest.keys set revoked_at = null; update providers.gates set state = '{}'")
    migrate_old_tables()
    asyncio.run(catch_up_from(settings, upgrade))

    assert query(settings, "select left(digest, 1) from directory.live_keys order by 1") == [("b",), ("c",)]
    assert query(settings, "select state ->> 'heldBy' from providers.gates") == [("ann",)]
    assert query(settings, "select endpoint_id::text from ingest.webhook_endpoints") == [(kept,)]
    assert query(settings, "select jsonb_array_length(subjects) from directory.audit order by 1") == [
        (1,),
        (5000,),
    ]


def test_only_the_scheme_and_host_of_a_url_are_kept_in_clear(settings):
    expected = {
        "https://shop.example/token": "https://shop.example",
        "https://shop.example?key=token": "https://shop.example",
        "https://shop.example#token": "https://shop.example",
        "https://shop.example:8443/to/https://other.example": "https://shop.example",
        "http://[::1]:8080/[token]": "http://[::1]",
    }
    found = query(
        settings, "select url, directory.scheme_and_host(url) from unnest(%s::text[]) url", [*expected]
    )
    assert dict(found) == expected


def test_migrating_one_service_leaves_no_other_on_the_earlier_release(settings):
    """The other could still revoke a key after the directory had copied its keys."""
    query(settings, "delete from ingest._yoyo_migration where migration_id = '0004_directory'")
    query(settings, "grant insert, update on ingest.keys to payonce_ingest")
    migrations.migrate(settings, ["ledger"], passwords={})
    assert query(settings, "select has_table_privilege('payonce_ingest', 'ingest.keys', 'insert')") == [
        (False,)
    ]
