"""`make check-package`: installs Payonce as a user would. The git URL installs HEAD, not your edits."""

import os
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx
import pytest

from payonce.local.child import Child, wait_until_ready
from payonce.local.environment import applied, process_environment
from payonce.local.processes import PROCESSES
from payonce.local.stack import throwaway
from tests.support.api import demo_merchant, payout

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("PAYONCE_", "PYTHONPATH"))]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The wheel is built from the source archive, so a file that is missing from either one fails a test."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


def run(*command, exits=0):
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == exits, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def install(requirement):
    """Returns the `bin` of a new environment."""
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    programs = Path("venv/bin").absolute()
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
    return programs


def test_the_wheel_has_every_file_of_every_package(wheel):
    tracked = run(
        "git", "-C", ROOT, "ls-files", "client", "schemas", "libs", "providers", "services", "tools"
    )
    expected = {"payonce/" + path.split("/payonce/", 1)[1] for path in tracked.split() if "/payonce/" in path}
    with zipfile.ZipFile(unquote(urlsplit(wheel).path)) as archive:
        assert expected - set(archive.namelist()) == set()
    assert "payonce/console/templates/overview.html" in expected


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_local_extra_runs_the_demo(source, wheel):
    # Older pips refuse a git URL that has no host.
    git_url = ROOT.as_uri().replace("file://", "git+file://localhost")
    programs = install(f"payonce[local] @ {wheel if source == 'wheel' else git_url}")
    assert "Paid twice: 0." in run(programs / "payonce", "demo")


def test_without_the_extra_the_services_pay_and_the_local_libraries_are_absent(wheel):
    programs = install(f"payonce @ {wheel}")
    for library in ("rattler", "psutil"):
        assert "ModuleNotFoundError" in run(programs / "python", "-c", f"import {library}", exits=1)
    assert "payonce[local]" in run(programs / "payonce", "demo", exits=2)
    listing = "from payonce.providers.registry import installed_providers; print(*installed_providers())"
    assert run(programs / "python", "-c", listing).split() == ["increase", "mpesa"]

    with throwaway(processes=[]) as stores, ExitStack() as running:
        with applied(stores.environment):
            run(programs / "payonce", "migrate")
        children = [process(programs, stores, name) for name in PROCESSES]
        for child in children:
            running.callback(child.kill)
            child.start(wait=False)
        wait_until_ready(children)
        merchant, payment = demo_merchant(stores), payout()
        merchant.pay(payment, wallet_id=merchant.new_wallet(USD="200"))
        merchant.wait_for(payment["paymentId"], "succeeded")
        console = httpx.get(stores.console_url, follow_redirects=True, trust_env=False)
        assert "<form" in console.text
        assert httpx.get(f"{stores.console_url}/static/console.css", trust_env=False).is_success


def process(programs, stores, name):
    def is_ready():
        try:
            return httpx.get(f"{stores.url(name)}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    return Child(
        name,
        [programs / "payonce", "run", name],
        log=stores.folder.log(name),
        is_ready=is_ready,
        environment=process_environment(stores.environment, PROCESSES[name], stores.folder.port(name)),
    )
