"""Measures an idle stack's CPU, the command's start-up time, and memory use during a backlog."""

import argparse
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from bench.rig import AMOUNT_MINOR, Rig, open_rig, requests


def help_seconds() -> float:
    started = time.monotonic()
    subprocess.run([Path(sys.executable).with_name("payonce"), "--help"], check=True, capture_output=True)
    return time.monotonic() - started


def idle(rig: Rig, seconds: int) -> None:
    time.sleep(5)  # so that the work of starting is not counted
    before = rig.cpu_seconds()
    time.sleep(seconds)
    used = rig.cpu_seconds() - before
    parts = ", ".join(f"{name} {100 * spent / seconds:.1f}" for name, spent in used.most_common())
    print(f"Idle: {100 * used.total() / seconds:.1f}% of a core: {parts}", flush=True)


def backlog(rig: Rig, count: int, seconds: int) -> None:
    wallet, peaks = rig.new_wallet("USD"), Counter()
    rig.stack.stop("processor")
    rig.produce("payment-requested", requests(wallet, count))
    rig.stack.start("processor")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name, process in rig.processes():
            with suppress(psutil.NoSuchProcess):
                if name not in ("kafka", "postgres"):
                    peaks[name] = max(peaks[name], process.memory_info().rss)
        time.sleep(0.5)
    paid = rig.moved_minor(wallet, "USD") // AMOUNT_MINOR
    parts = ", ".join(f"{name} {size / 1e6:.0f}" for name, size in peaks.most_common())
    print(f"Backlog of {count:,}, first {seconds} s, {paid:,} paid. Peak MB: {parts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    print(f"payonce --help: {median(help_seconds() for _ in range(9)):.2f} s")
    with open_rig() as rig:
        idle(rig, 15)
        backlog(rig, options.backlog, options.seconds)


if __name__ == "__main__":
    main()
