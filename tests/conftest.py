"""Real stores and stacks for the integration tests. Nothing starts until a test asks for it."""

import os
import shutil

import pytest

pytest.register_assert_rewrite("tests.support")

from payonce.runtime.settings import Settings  # noqa: E402
from tests.support.stores import container_stores, local_stores  # noqa: E402

# Short enough that a timeout, a lost lease or a whole recovery fits in a test.
FAST = {
    "provider_timeout_seconds": 2,
    "lease_seconds": 4,
    "recovery_schedule_seconds": [1, 1, 1],
    "retry_backoff_seconds": 0.1,
    "requests_per_key_per_second": 100_000,
}


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="take Kafka and Postgres from testcontainers")


def pytest_configure():
    # A developer's own settings may name a real database or a real bank.
    for name in [name for name in os.environ if name.upper().startswith("PAYONCE_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def stores(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("stores")
    with container_stores() if request.config.getoption("--containers") else local_stores(path) as stores:
        yield stores
    _keep_only_logs(path)


@pytest.fixture
def settings(stores):
    """A migrated database and topics of this test's own, with nothing running on them."""
    from payonce.runtime.migrations import migrate

    with stores.corner() as (url, prefix):
        kafka = {"bootstrap_servers": stores.kafka_bootstrap, "prefix": prefix, "partitions": 2}
        settings = Settings(database_url=url, kafka=kafka, port=0, **FAST)
        migrate(settings, passwords=stores.role_passwords)
        yield settings


def _keep_only_logs(path):
    for entry in path.iterdir():
        if entry.is_dir() and entry.name != "logs":
            shutil.rmtree(entry)
