"""Real stores and stacks for the integration tests. Nothing starts until a test asks for it."""

import os
from contextlib import ExitStack, contextmanager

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
    containers = request.config.getoption("--containers")
    with container_stores() if containers else local_stores(tmp_path_factory.mktemp("stores")) as stores:
        yield stores


@pytest.fixture(scope="session")
def needs_local_stores(request):
    """For a test that starts, kills or restores a store of its own."""
    if request.config.getoption("--containers"):
        pytest.skip("needs to control Kafka or Postgres")


@pytest.fixture
def settings(stores):
    """A migrated database and topics of this test's own, with nothing running on them."""
    from payonce.runtime.migrations import migrate

    with stores.corner() as (url, prefix):
        kafka = {"bootstrap_servers": stores.kafka_bootstrap, "prefix": prefix, "partitions": 2}
        settings = Settings(database_url=url, kafka=kafka, port=0, **FAST)
        migrate(settings, passwords=stores.role_passwords)
        yield settings


@pytest.fixture(scope="session")
def open_stack(request, tmp_path_factory):
    """`with open_stack() as stack`, for a fixture of any scope. Takes `Stack`'s options.

    It runs in a corner of the shared stores, except those named in `own`: "kafka", "postgres" or both.
    """
    from payonce.local.stack import Stack

    @contextmanager
    def open_stack(*, own=(), environment=None, **options):
        variables = {f"PAYONCE_{name.upper()}": str(value) for name, value in FAST.items()}
        variables["PAYONCE_KAFKA__PARTITIONS"] = "2"
        if own:
            request.getfixturevalue("needs_local_stores")
        with ExitStack() as held:
            if shared := {"kafka", "postgres"} - set(own):
                variables |= held.enter_context(request.getfixturevalue("stores").environment(shared))
            stack = Stack(
                tmp_path_factory.mktemp("stack"), environment=variables | (environment or {}), **options
            )
            held.callback(stack.folder.delete, keep_logs=True)
            held.callback(stack.close, gently=False)
            yield stack.__enter__()

    return open_stack


@pytest.fixture(scope="session")
def stack(open_stack):
    """Shared by every test: bring a merchant of your own, and leave its processes running."""
    with open_stack() as stack:
        yield stack
        assert not stack.crashes, f"see {stack.folder.path}/logs"


@pytest.fixture
def make_stack(open_stack):
    """`make_stack(...)` is `open_stack` for one test."""
    with ExitStack() as held:
        yield lambda **options: held.enter_context(open_stack(**options))


@pytest.fixture
def merchant(stack):
    """A new merchant on the shared stack, with dollars and shillings in `treasury-001`."""
    from tests.support.api import new_merchant

    merchant = new_merchant(stack)
    yield merchant
    merchant.http.close()
