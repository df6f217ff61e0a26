"""`payonce up`, and the stores under it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil
import psycopg
import pytest

from payonce.local.folder import Folder
from payonce.local.postgres import Postgres
from payonce.local.processes import PROCESSES, ROLES
from tests.support import eventually
from tests.support.api import batch_body, http_client, payonce, payout


@contextmanager
def running_up(folder, env=None):
    command = [sys.executable, "-m", "payonce.cli", "up", "--dir", folder]
    with subprocess.Popen(command, env=os.environ | (env or {})) as up:
        try:
            eventually(lambda: (folder / "stack.json").exists() or up.poll() is not None, seconds=180)
            assert up.poll() is None
            yield up
        finally:
            up.kill()


def described(folder):
    return json.loads((folder / "stack.json").read_text())


def still_running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def posted(client):
    return client.get("/api/Wallets/treasury-001", params={"currency": "USD"}).json().get("postedMinor")


def test_up_keeps_its_processes_running_and_its_data_across_a_stop(needs_local_stores, tmp_path):
    with running_up(tmp_path) as up:
        first = described(tmp_path)
        assert set(first["pids"]) == {*PROCESSES, "kafka", "postgres", "simulator"}
        assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*.json")} == {0o600}
        family = psutil.Process(up.pid).children(recursive=True)
        listening = [
            socket.laddr.ip.removeprefix("::ffff:")
            for pid in first["pids"].values()
            for socket in psutil.Process(pid).net_connections()
            if socket.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {"127.0.0.1"}

        assert "Sign in" in httpx.get(first["consoleUrl"], follow_redirects=True, trust_env=False).text

        second_up = payonce("up", "--dir", tmp_path)
        assert second_up.returncode == 2
        assert "already running" in second_up.stderr

        os.kill(first["pids"]["processor"], signal.SIGKILL)
        eventually(
            lambda: described(tmp_path)["pids"].get("processor") not in (None, first["pids"]["processor"])
        )
        with http_client(first["ingestUrl"], first["merchantKey"]) as client:
            assert client.post("/api/PaymentBatches", json=batch_body([payout()])).status_code == 202
            eventually(lambda: posted(client), equals=100_000_000 - 12_550)

        up.terminate()
        assert up.wait() == 0
        eventually(lambda: still_running(family), equals=[])
        assert not (tmp_path / "stack.json").exists()

    with running_up(tmp_path) as up:
        assert described(tmp_path) | {"pids": None} == first | {"pids": None}
        with http_client(first["ingestUrl"], first["merchantKey"]) as client:
            eventually(lambda: posted(client), equals=100_000_000 - 12_550)

        family = psutil.Process(up.pid).children(recursive=True)
        up.kill()
        eventually(lambda: still_running(family), equals=[])
    Folder(tmp_path).delete(keep_logs=True)


def test_given_stores_are_used_and_each_service_logs_in_as_itself(stack, stores):
    assert not {"kafka", "postgres"} & set(stack.pids)
    with psycopg.connect(stores.as_superuser(stack.database_url)) as connection:
        logins = connection.execute(
            "select distinct usename, application_name from pg_stat_activity"
            " where datname = current_database() and usename like 'payonce\\_%'"
        ).fetchall()
    assert {user for user, _ in logins} == {f"payonce_{role}" for role in ROLES}
    assert all(application == user.replace("_", "-") for user, application in logins)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"PAYONCE_LEASE_SECONDS": "1"}, "PAYONCE_LEASE_SECONDS must be longer"),
        ({"PAYONCE_CONNECTORS": '["wages"]'}, "No provider called wages is installed"),
    ],
)
def test_up_refuses_bad_settings_before_it_starts_anything(stores, tmp_path, mistake, message):
    with stores.environment() as given:
        run = payonce("up", "--dir", tmp_path, env=given | mistake)
    assert run.returncode == 2
    assert run.stderr.startswith("Error: ")
    assert message in run.stderr
    assert not (tmp_path / "logs").exists()


def test_migrate_changes_nothing_under_check_and_print(stores):
    with stores.environment() as given:
        assert "create schema if not exists ledger" in payonce("migrate", "--print", env=given).stdout
        due = payonce("migrate", "--check", env=given)
        assert due.returncode == 1
        assert "Due: ledger" in due.stdout
        assert payonce("migrate", env=given).returncode == 0
        assert payonce("migrate", "--check", env=given).returncode == 0


@pytest.fixture(scope="module")
def postgres(needs_local_stores, tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("postgres"))
    with Postgres(folder) as postgres:
        yield postgres
    folder.delete(keep_logs=True)


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return [value for (value,) in cursor] if cursor.description else None


def test_the_owner_needs_a_password_and_is_no_superuser(postgres):
    assert run_sql(postgres.url, "show is_superuser") == ["off"]
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.url, password="wrong")


def test_a_kill_keeps_what_was_committed_and_a_restore_loses_it(postgres):
    run_sql(postgres.url, "create table restored as select 'before' as moment")
    backup = postgres.backup()
    run_sql(postgres.url, "insert into restored values ('after')")
    postgres.kill()
    postgres.start()
    assert run_sql(postgres.url, "table restored") == ["before", "after"]
    postgres.restore(backup)
    assert run_sql(postgres.url, "table restored") == ["before"]


def test_a_promoted_replica_serves_at_the_same_url_without_what_it_missed(postgres):
    run_sql(postgres.url, "create table replicated (moment text)")
    replica = postgres.start_replica()
    run_sql(postgres.url, "insert into replicated values ('streamed')")
    eventually(lambda: run_sql(replica.superuser_url, "table replicated"), equals=["streamed"])
    replica.lag()
    run_sql(postgres.url, "insert into replicated values ('missed')")
    postgres.promote(replica)
    run_sql(postgres.url, "insert into replicated values ('promoted')")
    assert run_sql(postgres.url, "table replicated") == ["streamed", "promoted"]
