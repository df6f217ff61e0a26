"""What the console's database role may not do. test_console.py opens the pages under that role."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from pydantic import TypeAdapter

from payonce.providers.gate_store import lock_gate, save_gate
from payonce.providers.unsent_holds import pause, resume
from payonce.reconciliation.workspace import SQL as RECONCILIATION_SQL
from payonce.runtime.database import Database, execute
from payonce.schemas.base import utc_now
from payonce.schemas.directory import DirectoryRecord
from payonce.schemas.evidence import PasswordResult
from tests.support.in_process import query

# Before you add a table or a view here, make sure that it holds no secret.
READS = {
    "providers": {"gates"},
    "ingest": {"positions"},
    "processor": {
        *("payment_view", "payment_facts", "payment_steps", "conflict_view", "positions", "unpublished"),
    },
    "ledger": {"wallet_balances", "wallet_pools", "journal_chain", "judgements", "positions", "unpublished"},
    "recovery": {
        *("sessions", "uploads", "last_reconciliation", "cases", "checks", "outbox"),
        *("cluster", "topics", "positions", "unpublished"),
    },
    "directory": {"caught_up", "unpublished", "keys", "live_keys", "audit", "pauses", "first_seen"},
}
WRITES = {
    "providers": {"gates"},
    "recovery": {"sessions", "uploads", "last_reconciliation", "cases", "checks", "outbox", "cluster"},
}

REFUSED_STATEMENTS = [
    "select token from providers.tokens",
    "select secret from ingest.webhook_endpoints",
    "select key from ingest.webhook_encryption_key",
    "select from ingest.kept_callbacks",
    "select from directory.endpoint_secrets",
    "select from directory.records",
    "select from directory.outbox",
    "select directory.keep_winners('[]')",
    "select directory.store_and_queue('[]')",
    "select directory.repeat_early_stops()",
    "select directory.restore_endpoints()",
    "select ledger.lock_wallets('[]')",
    "update directory.caught_up set database_start = directory.database_start()",
    "delete from recovery.cases",
    "update recovery.checks set due_at = null",
    "update recovery.cluster set prefix = 'other'",
    "update recovery.outbox set events = ''",
    "delete from recovery.outbox",
    # Recovery would publish these, and the directory would then apply them.
    r"insert into recovery.outbox (events) values (E'directory\tid\t{}')",
    r"insert into recovery.outbox (events) values (E'escalated\tid\t{}\ndirectory\tid\t{}')",
    r"insert into recovery.outbox (events) values (E'dead-letter\tid\t{}')",
    "create table recovery.mine ()",
    "set role payonce_recovery",
]
RECORD_TYPES = TypeAdapter(DirectoryRecord).json_schema()["discriminator"]["mapping"].keys()
SAVES = {"audit.entry", "connector.pause_set", "connector.passwords_refused"}
SAVE = """select directory.save(jsonb_build_array(
    jsonb_build_object('type', %s::text, 'id', %s::text, 'at', clock_timestamp())))"""


@pytest.fixture
def console_url(settings, stores):
    owner_url = settings.database_url.get_secret_value()
    return make_conninfo(owner_url, user="payonce_console", password=stores.role_passwords["console"])


def tables_where(settings, condition):
    rows = query(
        settings,
        f"""select nspname, array_agg(relname::text)
            from pg_class as one join pg_namespace on pg_namespace.oid = relnamespace
            where relkind in ('r', 'p', 'v', 'm') and nspname not in ('pg_catalog', 'information_schema')
              and ({condition})
            group by nspname""",
    )
    return {schema: set(names) for schema, names in rows}


def is_refused(connection, statement, *parameters):
    try:
        connection.execute(statement, parameters or None)
    except psycopg.errors.InsufficientPrivilege:
        return True
    return False


def test_the_role_can_read_no_secret_and_give_nobody_access(settings, console_url):
    reads = "has_any_column_privilege('payonce_console', one.oid, 'select')"
    writes = (
        "has_any_column_privilege('payonce_console', one.oid, 'insert, update')"
        " or has_table_privilege('payonce_console', one.oid, 'delete, truncate, trigger')"
    )
    assert tables_where(settings, reads) == READS
    assert tables_where(settings, writes) == WRITES

    with psycopg.connect(console_url, autocommit=True) as console:
        assert [one for one in REFUSED_STATEMENTS if not is_refused(console, one)] == []
        assert {one for one in RECORD_TYPES if not is_refused(console, SAVE, one, "mine")} == SAVES
        assert is_refused(console, SAVE, "audit.entry", "mine"), "It replaced the entry that it had added."

        # These functions have the owner's rights, so a new one must not be open to every role by mistake.
        powerful = console.execute(
            "select proname from pg_proc where prosecdef and has_function_privilege(oid, 'execute')"
        )
        assert {name for (name,) in powerful} == {"save", "time_after"}


async def test_the_role_can_make_the_changes_that_the_page_tests_do_not_reach(settings, console_url):
    """Those tests have gates already, no refused password, and a connector that no upload can cover."""
    now = utc_now()
    async with Database(console_url, "recovery", role="console", uses_clock=False).session() as console:
        async with console.transaction():
            await pause(console, "wages", "ann")
            refusal = PasswordResult(accepted=False, digest="a" * 12, called_at=now)
            await save_gate(
                console, "wages", (await lock_gate(console, "wages")).after_password(refusal, now)
            )
            await resume(console, "wages")
        for differences in (1, 2):
            await execute(
                console, RECONCILIATION_SQL["remember_run"], finished_at=now, differences=differences
            )

    saved = query(settings, "select type from directory.records order by type")
    assert saved == [("connector.passwords_refused",), ("connector.pause_set",)]
    assert query(settings, "select differences from recovery.last_reconciliation") == [(2,)]
