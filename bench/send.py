"""A payroll is interrupted, sent again, and its failed rows corrected. Times each run of `payonce send`.

python -m bench.send [--rows 20000] [--failures 12]
"""

import argparse
import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from payonce.client.http import Client
from payonce.local import seed
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from payonce.local.stack import throwaway

WALLET = "payroll"
HEADER = ["beneficiaryName", "beneficiaryAccount", "currency", "amount"]


def save(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def start(file: Path, *flags: str) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "payonce.cli", "send", str(file), "--dir", str(file.parent)]
    return subprocess.Popen(
        [*command, "--batch", "wages", "--wallet", WALLET, "--yes", "--json", *flags],
        env={name: value for name, value in os.environ.items() if not name.startswith("PAYONCE_")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )


def send(label: str, file: Path, *flags: str, interrupt: bool = False) -> Any:
    started = time.monotonic()
    with start(file, *flags) as run:
        if interrupt and run.stderr:
            progress = (line for line in run.stderr if line.startswith("Sent "))
            for _ in range(5):  # a line for each tenth
                next(progress, None)
            run.send_signal(signal.SIGINT)
        out, errors = run.communicate()
    if run.returncode not in ((130,) if interrupt else (0, 1)):
        sys.exit(f"{label} exited with {run.returncode}:\n{errors}")
    report = json.loads(out)
    print(
        f"{label:<22}{time.monotonic() - started:6.1f} s  sent {report['sent']:,},",
        f"already sent {report['alreadySent']:,}  {report.get('counts', '')}",
        flush=True,
    )
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000, help="at least 1,000")
    parser.add_argument("--failures", type=int, default=12, help="at least 1")
    options = parser.parse_args()

    # No two wages are equal, so an amount in the simulator's record names its row.
    wages = range(100, 100 + options.rows)
    chance = random.Random(1)
    failing = set(chance.sample(wages, options.failures))
    bad_phone = FORCING_ACCOUNTS["rejected"].phone
    rows = [[f"Worker {n}", bad_phone if n in failing else f"0711{n:06}", "KES", n] for n in wages]

    with throwaway(processes=["ingest", "processor", "recovery", "ledger"]) as stack:
        with Client(stack.ledger_url, stack.operator_keys[0]) as ledger:
            seed.fund_wallet(ledger, stack.merchant_id, WALLET, "KES", 2 * sum(wages))
        file = save(stack.folder.path / "wages.csv", [HEADER, *rows])
        send("Dry run", file, "--dry-run")
        send("Interrupted", file, interrupt=True)
        chance.shuffle(rows)
        failed = Path(send("Re-sorted, sent again", save(file, [HEADER, *rows]))["failedFile"])

        header, *lines = csv.reader(failed.read_text("utf-8-sig").splitlines())
        for n, line in enumerate(lines):
            line[header.index("beneficiaryAccount")] = f"0722{n:06}"
        send("Failed rows corrected", save(failed, [header, *lines]), "--retry-failed")
        send("Whole file once more", file, "--retry-failed")

        with Simulator(stack.simulator_url) as simulator:
            paid = Counter(movement["amountMinor"] // 100 for movement in simulator.stream("movements"))

    owed = Counter(wages)
    extra, unpaid = (paid - owed).total(), (owed - paid).total()
    print(f"The simulator made {paid.total():,} payouts: {extra} too many, {unpaid} missing.")
    sys.exit(1 if extra or unpaid or len(lines) != options.failures else 0)


if __name__ == "__main__":
    main()
