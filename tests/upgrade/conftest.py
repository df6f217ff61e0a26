"""The stopped stacks from which the upgrade tests start. Each test module runs a copy of one."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite(*(f"tests.upgrade.{name}" for name in ("api", "filling", "topics", "views")))

from tests.upgrade.filling import FilledStack  # noqa: E402
from tests.upgrade.installations import TODAY, install_release  # noqa: E402
from tests.upgrade.payments import (  # noqa: E402
    BUSY_WALLET,
    MAIN_WALLET,
    wait_for_status,
    wait_until_topics_are_read,
)
from tests.upgrade.receiver import receiving  # noqa: E402
from tests.upgrade.releases import RELEASES  # noqa: E402
from tests.upgrade.stacks import copy_of, delete_data, running  # noqa: E402
from tests.upgrade.views import read_directory, read_view  # noqa: E402


def pytest_collection_modifyitems(items):
    # A test's time includes its fixtures, which may install a release and start several stacks.
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(1200))


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return install_release(RELEASES[request.param])


@pytest.fixture(scope="session")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def filled(release, receiver, tmp_path_factory):
    """A stack on which only the released code has run."""
    filled = FilledStack(release, tmp_path_factory.mktemp("filled"), receiver)
    yield filled
    delete_data(filled.folder)
    shutil.rmtree(filled.backup)


@pytest.fixture(scope="session")
def upgraded(filled, tmp_path_factory):
    """The same stack, after today's code has opened it and paid what was waiting."""
    with copy_of(filled.folder, tmp_path_factory.mktemp("upgraded")) as folder:
        with running(TODAY, folder) as stack:
            stack.operator.write("/api/Providers/mpesa/resume")
            for payment_id in filled.waiting.values():
                wait_for_status(stack, payment_id, "succeeded")
            wait_until_topics_are_read(stack)
            stack.run_json("merchants", "suspend", "keyless")
            directory = read_directory(stack)
            view, submits = read_view(stack, [MAIN_WALLET, BUSY_WALLET]), stack.simulator.submits()
        yield SimpleNamespace(folder=folder, view=view, submits=submits, directory=directory)
