"""A real PostgreSQL server on loopback. Tests can back it up, restore it and fail it over."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from signal import SIGINT, SIGQUIT

import psycopg
from psycopg import sql

from payonce.local import downloads
from payonce.local.child import Child, Store
from payonce.local.folder import HOST, Folder
from payonce.runtime.errors import Fatal

OWNER = "payonce"

# These are passed on the command line, so that a copy of the data contains no port or path.
_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "on",
    "max_connections": "300",
    "shared_buffers": "512MB",
    "work_mem": "16MB",
    "max_wal_size": "4GB",
    "wal_keep_size": "512MB",  # how far a replica may lag and still catch up
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "autovacuum_naptime": "10s",  # rows in outboxes and queues live for only seconds
    "timezone": "UTC",
    "shared_preload_libraries": "pg_stat_statements",
    "pg_stat_statements.track": "none",  # costs nothing until a profiler sets it for a database
}

# Postgres refuses to run as root, so these commands run it as the user `nobody`. Both let it reach root's
# folders without opening those folders to other users. The second one is for containers, which seldom allow a
# user namespace.
_AS_NOBODY = [
    ["unshare", "--user", "--map-user=65534", "--map-group=65534"],
    [
        *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"),
        *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
    ],
]


class Postgres(Store):
    """A Postgres server. `url` connects as an owner that has only the rights a managed service gives."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._data = folder.path / "postgres"
        self.bin = downloads.postgres_bin()
        self.port = folder.port("postgres")
        self.url = f"postgresql://{OWNER}:{folder.secret('owner')}@{HOST}:{self.port}/{OWNER}"
        self.superuser_url = _superuser_url(folder, self.port, OWNER)
        self.server = _server(folder, "postgres")
        self.replica: Replica | None = None

    def start(self) -> None:
        if not self._data.exists():
            self._initialise()
        self.server.start()
        create_owner(_superuser_url(self._folder, self.port), self._folder.secret("owner"))

    def stop(self) -> None:
        self.drop_replica()
        self.server.stop()

    def kill(self) -> None:
        self.server.kill()

    def backup(self) -> Path:
        """Takes a base backup of the running server, and returns its folder."""
        target = Path(tempfile.mkdtemp(prefix="backup-", dir=self._folder.path))
        self._copy_to(target)
        return target

    def restore(self, backup: Path) -> None:
        """Replaces the data with a backup, and restarts at the same URL. All later writes are lost."""
        self.kill()
        shutil.rmtree(self._data)
        # Copy as the user that runs Postgres, so that this user owns the files.
        subprocess.run([*_not_as_root(), "cp", "-R", backup, self._data], check=True)
        self.server.start()

    def start_replica(self) -> "Replica":
        """Starts a streaming replica, and removes any earlier one."""
        self.drop_replica()
        self.replica = replica = Replica(self._folder, self.port)
        shutil.rmtree(replica.data, ignore_errors=True)
        self._copy_to(replica.data)
        (replica.data / "standby.signal").touch()
        replica.server.start()
        replica.follow()
        return replica

    def drop_replica(self) -> None:
        if self.replica:
            self.replica.server.kill()
            self.replica = None

    def promote(self, replica: "Replica") -> None:
        """Kills the primary and puts the replica in its place, at the same URL."""
        self.kill()
        replica.lag()
        with psycopg.connect(replica.superuser_url, autocommit=True) as connection:
            connection.execute("select pg_promote()")
        replica.server.stop()
        shutil.rmtree(self._data)
        replica.data.rename(self._data)
        self.server.start()

    def _initialise(self) -> None:
        # Create the data in another folder and then move it, so that an interrupted first start leaves no
        # half-made database.
        draft = self._data.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        with tempfile.NamedTemporaryFile("w", dir=self._folder.path) as password:
            print(self._folder.secret("superuser"), file=password, flush=True)
            options = ["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
            _run("initdb", f"--pgdata={draft}", f"--pwfile={password.name}", *options)
        draft.rename(self._data)

    def _copy_to(self, target: Path) -> None:
        source = [f"--host={HOST}", f"--port={self.port}", "--username=postgres"]
        options = [f"--pgdata={target}", "--checkpoint=fast", "--no-sync"]
        _run("pg_basebackup", *source, *options, password=self._folder.secret("superuser"))


class Replica:
    def __init__(self, folder: Folder, primary_port: int) -> None:
        self.data = folder.path / "replica"
        self.server = _server(folder, "replica")
        self.superuser_url = _superuser_url(folder, folder.port("replica"), OWNER)
        self._primary = _superuser_url(folder, primary_port)

    def follow(self) -> None:
        self._stream_from(self._primary)

    def lag(self) -> None:
        """Once this returns, nothing more reaches the replica until `follow`."""
        self._stream_from("")
        with psycopg.connect(self.superuser_url, autocommit=True) as connection:
            while connection.execute("select pg_sleep(0.02) from pg_stat_wal_receiver").rowcount:
                pass

    def _stream_from(self, url: str) -> None:
        with psycopg.connect(self.superuser_url, autocommit=True) as connection:
            connection.execute(sql.SQL("alter system set primary_conninfo = {}").format(url))
            connection.execute("select pg_reload_conf()")


def create_owner(superuser_url: str, password: str) -> None:
    """Creates the owner's role and its database, if they do not exist."""
    with psycopg.connect(superuser_url, autocommit=True) as connection:
        if not connection.execute("select from pg_roles where rolname = %s", [OWNER]).rowcount:
            connection.execute(
                sql.SQL(f"create role {OWNER} login createrole password {{}}").format(password)
            )
        if not connection.execute("select from pg_database where datname = %s", [OWNER]).rowcount:
            connection.execute(f"create database {OWNER} owner {OWNER}")


def _superuser_url(folder: Folder, port: int, database: str = "postgres") -> str:
    return f"postgresql://postgres:{folder.secret('superuser')}@{HOST}:{port}/{database}"


def _server(folder: Folder, name: str) -> Child:
    port = folder.port(name)
    url = _superuser_url(folder, port)

    def is_ready() -> bool:
        try:
            psycopg.connect(url, connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True

    settings = [f"--{key}={value}" for key, value in _SETTINGS.items()]
    return Child(
        name,
        [*_program("postgres"), "-D", folder.path / name, f"--port={port}", *settings],
        log=folder.log(name),
        is_ready=is_ready,
        environment=_environment(),
        stop_signal=SIGINT,  # SIGTERM would wait for every client to leave
        orphan_signal=SIGQUIT,  # as sudden as SIGKILL, but it frees the shared memory
    )


def _run(program: str, *arguments: str, password: str = "") -> None:
    environment = _environment() | {"PGPASSWORD": password}
    run = subprocess.run([*_program(program), *arguments], env=environment, capture_output=True, text=True)
    if run.returncode:
        raise Fatal(f"{program} failed: {run.stderr.strip()}")


def _environment() -> dict[str, str]:
    """Returns the environment without the user's PG* variables, which are meant for another server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}


def _program(name: str) -> list[str | Path]:
    return [*_not_as_root(), downloads.postgres_bin() / name]


@cache
def _not_as_root() -> list[str]:
    if os.geteuid() != 0:
        return []
    for way in _AS_NOBODY:
        if shutil.which(way[0]) and subprocess.run([*way, "true"], capture_output=True).returncode == 0:
            return way
    raise Fatal(
        "PostgreSQL will not run as root, and this machine gives no way to run it as nobody. "
        "Run as an ordinary user, or set PAYONCE_DATABASE_URL to a server of your own."
    )
