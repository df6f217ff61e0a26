"""Ends a supervisor's child processes if the supervisor dies without stopping them.

It runs as a script. Each line of its input is `PID SIGNAL` for a new child, or `PID` for a child that has
ended. The input closes when the supervisor exits, even if the supervisor was killed.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    children: dict[int, int] = {}
    for line in sys.stdin:
        pid, *last_signal = map(int, line.split())
        if last_signal:
            children[pid] = last_signal[0]
        else:
            children.pop(pid, None)
    for pid, number in children.items():
        with suppress(ProcessLookupError):
            os.killpg(pid, number)
            os.killpg(pid, signal.SIGCONT)


if __name__ == "__main__":
    main()
