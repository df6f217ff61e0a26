"""Measures the speed and the memory of `payonce reconcile`. `python -m bench.stored` runs it.

The rate is the number of payments divided by the command's whole time, including its start.
The memory is its resident set, sampled 50 times a second. No provider's list is compared, because that
would only measure the provider's rate limit.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from payonce.local.stack import Stack


def measure(stack: Stack, size: int) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PAYONCE_")}
    environment |= {name: value for name, value in stack.environment.items() if "__BASE_URL" not in name}
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as output:
        started, peak = time.monotonic(), 0
        command = [sys.executable, "-m", "payonce.cli", "reconcile", "--json"]
        with psutil.Popen(
            command, env=environment, cwd=empty, stdout=output, stderr=subprocess.PIPE
        ) as child:
            while child.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, child.memory_info().rss)
                time.sleep(0.02)
            seconds = time.monotonic() - started
            output.seek(0)
            if child.returncode:
                sys.exit(
                    f"The reconciliation was not clean: {child.stderr.read()[-500:]} {output.read(2000)}"
                )
        report = json.load(output)
    if (report["payments"], report["inFlight"]) != (size, 0):
        sys.exit(f"Expected {size:,} settled payments: {report}")
    return f"{size:,} payments in {seconds:.1f} s, {size / seconds:,.0f} a second, peak {peak / 1e6:.0f} MB"
