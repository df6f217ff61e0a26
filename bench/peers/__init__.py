"""Runs the peers against a stack's Postgres and simulator."""

import os
import subprocess
import sys
import time
from functools import cache
from itertools import product
from pathlib import Path

import psycopg

from bench.rig import Rig, require

_HERE = Path(__file__).parent
CONCURRENCY = {"dbos": (50, 200), "plain": (200, 500)}


@cache
def _python() -> Path:
    """Their own venv: beside Faust, pip would pick an old DBOS."""
    python = _HERE.parent / ".venv" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", "-r", _HERE / "requirements.txt"], check=True)
    return python


def rate(rig: Rig, peer: str, count: int, processes: int, at_once: int) -> float:
    """Payments a second, start-up left out. Ends by checking the bank's record and the books."""
    share, before = count // processes, rig.simulator.summary()["movements"]
    environment = os.environ | rig.stack.environment | {"PEER_DATABASE_URL": rig.stack.database_url}
    command = [_python(), "-P", _HERE / "worker.py", peer, str(share), str(at_once)]
    workers = []
    with psycopg.connect(rig.stack.database_url, autocommit=True) as connection:
        connection.execute((_HERE / "job.sql").read_text())
        try:
            for _ in range(processes):
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                workers.append(subprocess.Popen(command, env=environment, text=True, **pipes))
                require(workers[-1].stdout.readline() == "ready\n", f"{peer} did not start")
            started = time.monotonic()
            for worker in workers:
                worker.stdin.close()
            require(all(worker.stdout.readline() == "done\n" for worker in workers), f"{peer} did not finish")
            seconds = time.monotonic() - started
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        books = connection.execute(
            "select (select count(*) from peer.payments where status = 'succeeded'),"
            " (select sum(amount) from peer.entries), (select pending from peer.wallets)"
        ).fetchone()
    paid = share * processes
    require(books == (paid, 0, 0), f"{peer}'s books are off: {books}")
    rig.check_moved(before, paid)
    return paid / seconds


def tune(rig: Rig, peer: str, count: int) -> tuple[int, int]:
    """The fastest (processes, payments at once in each), from a short run of each."""
    rates = {shape: rate(rig, peer, count, *shape) for shape in product((1, 2), CONCURRENCY[peer])}
    print(
        f"{peer} by (processes, at once):", ", ".join(f"{shape} {got:.0f}/s" for shape, got in rates.items())
    )
    return max(rates, key=rates.get)
