"""`payonce demo`, as a newcomer runs it."""

import re
from pathlib import Path

from tests.support.api import payonce

README = Path(__file__).parents[2] / "README.md"


def test_the_demo_tells_its_story_and_leaves_nothing_behind(needs_local_stores, tmp_path):
    run = payonce("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    assert run.returncode == 0, run.stdout + run.stderr
    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert "sent again 3 succeeded; the bank has made 3 transfers, USD 2,600.00" in lines
    assert "the callback is lost KES 1,200.00 1 prompt, succeeded by query" in lines
    assert "both are lost KES 3,000.00 1 prompt, escalated to a person" in lines
    assert "collected KES 5,450.00 KES 2,450.00 KES 3,000.00" in lines
    assert lines[-1].endswith("Paid twice: 0.")
    shown = re.search(r"```text\n(.*?)```", README.read_text(), re.DOTALL)[1]
    assert " ".join(shown.split()) in " ".join(run.stdout.split())
    assert not list(tmp_path.iterdir())
