"""Shows that the drill can fail: runs it once with each of three guards taken out.

python -m bench.guards [GUARD ...]
"""

import argparse
import os
import sys
from pathlib import Path

from bench.drills import DAMAGE, markdown, run_drill

GUARDS = ("resend_on_timeout", "no_catch_up", "no_version_rule")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guards", nargs="*", metavar="GUARD", help=", ".join(GUARDS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rate", type=int, default=100)
    options = parser.parse_args()
    if unknown := set(options.guards) - set(GUARDS):
        parser.error(f"there is no guard called {min(unknown)}")

    patches = str(Path(__file__).with_name("without_guard"))
    results = {
        guard: run_drill(
            f"--seed={options.seed}",
            f"--rate={options.rate}",
            environment=os.environ | {"PYTHONPATH": patches, "WITHOUT_GUARD": guard},
        )
        for guard in options.guards or GUARDS
    }
    rows = [[guard, result.payments, *result.counts.values()] for guard, result in results.items()]
    print(markdown(["Taken out", "Payments", *DAMAGE.values()], rows))
    if unnoticed := [guard for guard, result in results.items() if not any(result.counts.values())]:
        sys.exit(f"The drill did not notice: {', '.join(unnoticed)}")


if __name__ == "__main__":
    main()
