"""The campaign behind docs/drill.md: ten seeded drills, each a run of `payonce drill`.

python -m bench.drills [--seeds 1 2 3] [--rate 340] [--minutes 1]
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

from payonce.cli.drill import DAMAGE, RECOVERY
from payonce.local.drill.recovery_times import by_kind
from payonce.local.drill.run import Result

WITH_THREE_BROKERS = (4, 8)


def run_drill(*options: str, environment: Mapping[str, str] | None = None) -> Result:
    command = [sys.executable, "-m", "payonce.cli", "drill", "--json", *options]
    started = time.monotonic()
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if not run.stdout:
        sys.exit(f"{' '.join(options)} reached no verdict:\n{run.stderr}")
    result = Result.model_validate_json(run.stdout)
    took, faults = time.monotonic() - started, sum(result.faults.values())
    brief = result.model_dump(include={"payments", "counts", "came_to_rest", "crashes", "logs"})
    print(*options, f"took {took:.0f} s with {faults} faults:", brief, file=sys.stderr)
    return result


def markdown(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    def cell(value: object) -> str:
        return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)

    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--rate", type=int, default=340)
    parser.add_argument("--minutes", type=float, default=1)
    options = parser.parse_args()

    brokers = {seed: 3 if seed in WITH_THREE_BROKERS else 1 for seed in options.seeds}
    load = (f"--rate={options.rate}", f"--minutes={options.minutes}")
    results = [run_drill(f"--seed={seed}", f"--brokers={brokers[seed]}", *load) for seed in brokers]
    figures = [
        [
            one.payments,
            sum(one.faults.values()),
            *one.counts.values(),
            one.needed_a_person,
            one.misled_by_provider,
        ]
        for one in results
    ]
    rows = [[one.seed, brokers[one.seed], *row] for one, row in zip(results, figures, strict=True)]
    headings = [
        "Seed",
        "Brokers",
        "Payments",
        "Faults",
        *DAMAGE.values(),
        "Needed a person",
        "Misled by provider",
    ]
    print(markdown(headings, [*rows, ["All", None, *map(sum, zip(*figures, strict=True))]]), end="\n\n")
    kinds = by_kind(recovery for one in results for recovery in one.recoveries)
    print(markdown(list(RECOVERY), ([row[key] for key in RECOVERY.values()] for row in kinds)), end="\n\n")
    early, paid = sum(one.paid_under_faults for one in results), sum(one.paid for one in results)
    print(f"{early:,} of the {paid:,} movements were made before the healing.")
    sys.exit(not all(one.passed for one in results))


if __name__ == "__main__":
    main()
