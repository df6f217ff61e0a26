"""Ends a supervisor's children when the supervisor dies without stopping them.

Run as a script. Each line of input is `PID SIGNAL` for a new child, or `PID` for one that has ended.
The input closes when the supervisor is gone, however it went.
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
