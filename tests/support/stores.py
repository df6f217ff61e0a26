"""The Kafka and Postgres that a whole test run shares, and a clean corner of them for each test."""

import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import psycopg
from confluent_kafka.admin import AdminClient

from payonce.local.folder import Folder
from payonce.local.kafka import Kafka
from payonce.local.postgres import OWNER, Postgres, create_owner
from payonce.local.processes import ROLES


@dataclass
class Stores:
    """Shared by every test, so no test may stop them."""

    kafka_bootstrap: str
    database_url: str
    superuser_url: str
    # Roles belong to the server, so all its databases must agree on their passwords.
    role_passwords: dict = field(default_factory=lambda: {name: secrets.token_hex() for name in ROLES})

    def as_superuser(self, url):
        """The superuser's URL for the database that `url` names."""
        return _in_database(self.superuser_url, url.rpartition("/")[2])

    @contextmanager
    def corner(self):
        """An empty database's URL and an unused topic prefix."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.superuser_url, autocommit=True) as connection:
            connection.execute(f"create database {name} owner {OWNER}")
        prefix = name.replace("_", "-") + "-"
        try:
            yield _in_database(self.database_url, name), prefix
        finally:
            with psycopg.connect(self.superuser_url, autocommit=True) as connection:
                connection.execute(f"drop database {name} with (force)")
            admin = AdminClient({"bootstrap.servers": self.kafka_bootstrap})
            if topics := [
                topic for topic in admin.list_topics(timeout=30).topics if topic.startswith(prefix)
            ]:
                for deleted in admin.delete_topics(topics).values():
                    deleted.result()

    @contextmanager
    def environment(self, stores=("kafka", "postgres")):
        """A corner, as the variables that put a stack in it."""
        with self.corner() as (url, prefix):
            variables = {}
            if "kafka" in stores:
                variables["PAYONCE_KAFKA__BOOTSTRAP_SERVERS"] = self.kafka_bootstrap
                variables["PAYONCE_KAFKA__PREFIX"] = prefix
            if "postgres" in stores:
                variables["PAYONCE_DATABASE_URL"] = url
                for role, password in self.role_passwords.items():
                    variables[f"PAYONCE_ROLE_PASSWORDS__{role.upper()}"] = password
            yield variables


@contextmanager
def local_stores(path):
    folder = Folder(path)
    kafka = Kafka(folder, properties={"log.segment.delete.delay.ms": "1000"})
    with ExitStack() as started:
        started.callback(folder.delete, keep_logs=True)
        started.callback(kafka.kill)
        kafka.start(wait=False)
        postgres = started.enter_context(Postgres(folder))
        kafka.start()
        yield Stores(kafka.bootstrap, postgres.url, postgres.superuser_url)


@contextmanager
def container_stores():
    from testcontainers.community.kafka import KafkaContainer
    from testcontainers.community.postgres import PostgresContainer

    kafka = (
        KafkaContainer("confluentinc/cp-kafka:8.2.1")  # Kafka 4.2: see docs/deployment.md on 4.3
        .with_kraft()
        .with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
        .with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
        .with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
        .with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
        .with_env("KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS", "1000")
    )
    postgres = PostgresContainer("postgres:18", driver=None).with_command("-c max_connections=300")
    with kafka, postgres:
        superuser_url = postgres.get_connection_url()
        password = secrets.token_hex()
        create_owner(superuser_url, password)
        server = superuser_url.rpartition("@")[2]
        owner_url = _in_database(f"postgresql://{OWNER}:{password}@{server}", OWNER)
        yield Stores(kafka.get_bootstrap_server(), owner_url, _in_database(superuser_url, OWNER))


def _in_database(url, name):
    return f"{url.rpartition('/')[0]}/{name}"
