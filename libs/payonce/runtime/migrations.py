"""Creates or upgrades roles, schemas and topics."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from importlib.resources import files
from pathlib import Path

import psycopg
import yoyo
from confluent_kafka import KafkaException
from psycopg import sql
from psycopg.rows import dict_row
from pydantic import Field, SecretStr

from payonce.runtime import directory_store
from payonce.runtime.admin import Admin
from payonce.runtime.database import FROZEN_AFTER_SECONDS, Connection
from payonce.runtime.errors import Fatal
from payonce.runtime.kafka import TIMEOUT_SECONDS
from payonce.runtime.keys import SERVICE_OF
from payonce.runtime.migration_backend import open_backend
from payonce.runtime.postgres_session import prepare_async_session, prepare_session
from payonce.runtime.settings import EnvironmentSettings, Settings, load
from payonce.runtime.topic_checks import (
    KnownKafka,
    read_known_kafka,
    require_cluster,
    require_none_lost,
    require_safe_settings,
)
from payonce.runtime.topic_plan import topic_plan
from payonce.schemas.topics import Topic

SERVICES = ("ingest", "processor", "recovery", "ledger")
# The console has a role, but no schema.
ROLES = (*SERVICES, "console")
# The schemas that remember their Kafka cluster and their offsets in it.
TIED_TO_KAFKA = (*SERVICES, directory_store.SCHEMA)
# The directory comes last, because its migration reads the other schemas.
ALL = ("providers", *TIED_TO_KAFKA)
# A rebuild of the topics takes this lock too, so that it never runs beside a migration.
LOCK_MIGRATIONS = "select pg_advisory_lock(hashtext('payonce migrate'))"

# If the owner has no right to create roles, an administrator must have created them already.
_ROLE = """do $$
begin
    if not exists (select from pg_roles where rolname = 'payonce_{0}') then
        create role payonce_{0} login;
        alter role payonce_{0} set idle_in_transaction_session_timeout = '{1}s';
    end if;
    if not pg_has_role('payonce_{0}', 'set') then
        grant payonce_{0} to current_user;
    end if;
exception when duplicate_object or unique_violation then null;
end $$;"""
_CREATE_ROLES = "\n".join(_ROLE.format(role, FROZEN_AFTER_SECONDS) for role in ROLES)
_ROLES_THAT_MAY_USE = "select rolname from pg_roles where has_schema_privilege(oid, %s, 'usage')"


class RolePasswords(EnvironmentSettings):
    role_passwords: dict[str, SecretStr] = Field(default_factory=dict)


def _folders(schema: str) -> list[Path]:
    shared = Path(__file__).with_name("sql") / "migrations"
    folders = [shared / "common"] if schema in SERVICES else []
    folders += [shared / "keys"] if schema in SERVICE_OF.values() else []
    return [*folders, Path(str(files(f"payonce.{schema}"))) / "migrations"]


def _files(schema: str) -> list[Path]:
    return [file for folder in _folders(schema) for file in sorted(folder.glob("*.sql"))]


def _to_migrate(schemas: Sequence[str], existing: Iterable[str]) -> list[str]:
    """The named schemas, those that they need, and every one that exists already.

    The directory copies the old keys, pauses and endpoints only once. If a service were left on the earlier
    release, it could still change them afterwards, and the change would be lost.
    """
    if unknown := set(schemas) - set(ALL):
        raise Fatal(f"There is no service called {min(unknown)}. Choose from {', '.join(SERVICES)}.")
    wanted = {*schemas, *existing}
    if wanted & set(TIED_TO_KAFKA):
        wanted |= {"providers", directory_store.SCHEMA, "ledger"}  # every service reads these
    return [schema for schema in ALL if schema in wanted]


def _existing_schemas(connection: psycopg.Connection) -> list[str]:
    return [name for (name,) in connection.execute("select nspname from pg_namespace")]


def _has_lost_grants(connection: psycopg.Connection, schema: str) -> bool:
    """Call it on a schema that has all its migrations.

    A dump has no roles. If it is restored into a server that lacks them, its grants fail, although the
    migrations that made those grants are still recorded as applied.
    """
    # The migrations let every role use every schema, except that ingest has no need of `providers`.
    expected = {f"payonce_{role}" for role in ROLES if (role, schema) != ("ingest", "providers")}
    return not expected <= {name for (name,) in connection.execute(_ROLES_THAT_MAY_USE, [schema])}


def _repeat_migrations(connection: psycopg.Connection, schema: str) -> None:
    """It uses one transaction, so that no process sees a function as an earlier migration defined it."""
    with connection.transaction():
        connection.execute(f"set local search_path = {schema}")
        for file in _files(schema):
            connection.execute(file.read_bytes())


@contextmanager
def _as_owner(settings: Settings) -> Iterator[psycopg.Connection]:
    with (
        _owner_errors(),
        psycopg.connect(settings.database_url.get_secret_value(), autocommit=True) as connection,
    ):
        prepare_session(connection)
        yield connection


@contextmanager
def _owner_errors() -> Iterator[None]:
    try:
        yield
    except (psycopg.OperationalError, psycopg.errors.InsufficientPrivilege) as error:
        raise Fatal(f"PAYONCE_DATABASE_URL must reach the database as its owner: {error}") from None
    except KafkaException as error:
        raise Fatal(f"Check the PAYONCE_KAFKA__ settings and this user's rights: {error}") from None


def migrate(
    settings: Settings,
    schemas: Sequence[str] = ALL,
    passwords: Mapping[str, str] | None = None,
    *,
    topics: bool = True,
) -> None:
    """It is safe to run this again, or from several places at once."""
    if passwords is None:
        passwords = {
            name: given.get_secret_value() for name, given in load(RolePasswords).role_passwords.items()
        }
    with _as_owner(settings) as connection:
        connection.execute(LOCK_MIGRATIONS)
        connection.execute(_CREATE_ROLES)
        for service, password in passwords.items():
            role = f"payonce_{service}"
            # We hash the password here, so that it can never appear in the server's log.
            hashed = connection.pgconn.encrypt_password(password.encode(), role.encode()).decode()
            connection.execute(sql.SQL("alter role {} password {}").format(sql.Identifier(role), hashed))
        for schema in _to_migrate(schemas, _existing_schemas(connection)):
            connection.execute(f"create schema if not exists {schema}")
            with open_backend(settings.database_url.get_secret_value(), schema) as backend:
                # A killed process leaves yoyo's lock row behind. We hold our own lock, so that row is stale.
                backend.break_lock()
                with backend.lock():
                    backend.apply_migrations(
                        backend.to_apply(yoyo.read_migrations(*map(str, _folders(schema))))
                    )
            if _has_lost_grants(connection, schema):
                _repeat_migrations(connection, schema)
        if topics:
            _prepare_topics(settings, connection, _to_migrate(schemas, _existing_schemas(connection)))


def _prepare_topics(settings: Settings, owner: psycopg.Connection, schemas: Sequence[str]) -> None:
    """Creates missing topics. It refuses to recreate a lost one, because that would hide the loss."""

    async def read_known() -> KnownKafka:
        async with owner_session(settings) as connection:
            return await read_known_kafka(
                connection, [schema for schema in schemas if schema in TIED_TO_KAFKA]
            )

    admin = Admin(settings.kafka)
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop already
        known = thread.submit(asyncio.run, read_known()).result()
    require_cluster(known, admin.cluster_id(), settings.kafka.prefix)
    require_none_lost(known, Topic, admin.describe(Topic))
    require_safe_settings(admin, admin.create_topics())
    if directory_store.SCHEMA in schemas and _directory_topic_is_unused(admin, known):
        # There is nothing to catch up on, so keys work before the processor or recovery has started.
        owner.execute(directory_store.SQL["mark_current"])


def _directory_topic_is_unused(admin: Admin, known: KnownKafka) -> bool:
    if known.positions.get(Topic.DIRECTORY):
        return False
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return not any(admin.ends_of(admin.describe([Topic.DIRECTORY]))[Topic.DIRECTORY].values())
        except (KafkaException, KeyError):
            # A new topic has no leader for a moment. If we give up, the publisher's catch-up finds out.
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)


@asynccontextmanager
async def owner_session(settings: Settings) -> AsyncIterator[Connection]:
    url = settings.database_url.get_secret_value()
    with _owner_errors():
        async with await Connection.connect(url, autocommit=True, row_factory=dict_row) as connection:
            await prepare_async_session(connection)
            yield connection


def pending(settings: Settings, schemas: Sequence[str] = ALL) -> list[str]:
    """Lists the steps that `migrate` would take, and changes nothing."""
    missing = []
    with _as_owner(settings) as connection:
        for schema in _to_migrate(schemas, _existing_schemas(connection)):
            try:
                applied = {
                    row[0] for row in connection.execute(f"select migration_id from {schema}._yoyo_migration")
                }
            except psycopg.errors.UndefinedTable:
                applied = set()
            if due := [file.stem for file in _files(schema) if file.stem not in applied]:
                missing += [f"{schema}: {step}" for step in due]
            elif _has_lost_grants(connection, schema):
                missing.append(f"{schema}: grants")
        return missing + [f"topic: {topic.topic}" for topic in Admin(settings.kafka).missing_topics()]


def script(settings: Settings, schemas: Sequence[str] = ALL) -> str:
    """Returns all the SQL, which is safe to run twice. Comments at its end say how to create the topics."""
    parts = [_CREATE_ROLES]
    for schema in _to_migrate(schemas, existing=ALL):
        parts.append(f"create schema if not exists {schema};\nset search_path = {schema};")
        parts += [f"begin;\n{file.read_text()}commit;" for file in _files(schema)]
    for topic in topic_plan(settings.kafka, brokers=3):
        options = " ".join(f"--config {name}={value}" for name, value in (topic.config or {}).items())
        parts.append(
            f"-- kafka-topics.sh --create --topic {topic.topic} --partitions {topic.num_partitions} "
            f"--replication-factor {topic.replication_factor} {options}"
        )
    return "\n".join(parts) + "\n"
