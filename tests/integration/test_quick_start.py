"""The quick start's commands, run as they are written."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import eventually
from tests.support.api import payonce

PAGE = Path(__file__).parents[2] / "docs" / "quick-start.md"


def test_the_quick_start_pays_a_batch_and_resolves_a_case(needs_local_stores, tmp_path):
    start, *steps = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    shell = {"cwd": tmp_path, "text": True}
    with subprocess.Popen(["bash", "-c", start], start_new_session=True, **shell) as up:
        try:
            eventually(
                lambda: (tmp_path / ".payonce/stack.json").exists() or up.poll() is not None, seconds=180
            )
            run = subprocess.run(["bash", "-ec", "\n".join(steps)], capture_output=True, **shell)
            assert run.returncode == 0, run.stdout + run.stderr
            assert '"status":"succeeded"' in run.stdout
            assert '"status":"escalated"' in run.stdout

            def books_show_it_all():
                wallets = payonce("wallets", "list", cwd=tmp_path).stdout
                assert "999,874.50" in wallets
                assert "99,981,500.00" in wallets
                return True

            eventually(books_show_it_all)
            assert "nothing_to_ask_by" in payonce("cases", "list", "--closed", "--json", cwd=tmp_path).stdout
        finally:
            os.killpg(up.pid, signal.SIGINT)
