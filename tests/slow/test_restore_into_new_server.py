"""A dump has no roles. So a new server refuses the dump's grants, and `migrate` must make them again."""

import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from pydantic import SecretStr

from payonce.local.folder import Folder
from payonce.local.postgres import Postgres
from payonce.runtime import migrations
from tests.support.in_process import open_wallet, query

RIGHTS = """
    with objects (name, acl) as (
        select nspname::text, nspacl from pg_namespace
        union all select oid::regclass::text, relacl from pg_class
        union all select attrelid::regclass || '.' || attname, attacl from pg_attribute
        union all select oid::regprocedure::text, proacl from pg_proc
    )
    select name, item::text from objects, unnest(acl) as item where item::text like '%/payonce' order by 1, 2
"""


@pytest.fixture
def new_server(needs_local_stores, tmp_path):
    folder = Folder(tmp_path / "new")
    with Postgres(folder) as postgres:
        yield postgres
    folder.delete(keep_logs=True)


@pytest.mark.parametrize("missing", [migrations.ROLES, ["console"], ["ingest"]], ids=" ".join)
def test_migrate_gives_every_role_its_rights_again(settings, stores, new_server, tmp_path, missing):
    open_wallet(settings)
    dump = tmp_path / "dump.sql"
    owner_url = settings.database_url.get_secret_value()
    subprocess.run([new_server.bin / "pg_dump", "--file", dump, owner_url], check=True)
    restored = settings.model_copy(update={"database_url": SecretStr(new_server.url)})
    for role in set(migrations.ROLES) - set(missing):
        query(restored, f"create role payonce_{role} login")
    loaded = subprocess.run(
        [new_server.bin / "psql", "--no-psqlrc", "--file", dump, new_server.url],
        capture_output=True,
        text=True,
    )
    assert f'role "payonce_{missing[0]}" does not exist' in loaded.stderr
    due = migrations.pending(restored)

    migrations.migrate(restored, passwords=stores.role_passwords)

    assert query(restored, RIGHTS) == query(settings, RIGHTS) != []
    assert "recovery: grants" in due and migrations.pending(restored) == []
    assert query(restored, "select merchant_id from ledger.wallets") == [("demo",)]
    url = make_conninfo(new_server.url, user="payonce_console", password=stores.role_passwords["console"])
    with psycopg.connect(url) as console:
        assert console.execute("select count(*) from recovery.cases").fetchone() == (0,)
