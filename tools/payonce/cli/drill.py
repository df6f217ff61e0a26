"""`payonce drill`"""

import logging
import secrets
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from payonce.cli.output import Json, note, print_json, print_table, say
from payonce.cli.running import require_local_extra
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.local.drill.run import Result

DAMAGE = {
    "paid_twice": "Paid twice",
    "accepted_and_lost": "Accepted and lost",
    "without_owner": "Left without an owner",
    "told_untrue": "Told an untrue outcome, never corrected",
    "books_differ": "Books that differ",
}
RECOVERY = {
    "Fault": "kind",
    "Times": "faults",
    "Median s": "median",
    "Longest s": "longest",
    "Alone s": "alone",
}
_MOST_PAYMENTS = 1_000_000  # the clients' log and the simulators' record are compared in memory


def drill(
    seed: Annotated[int | None, typer.Option(min=0, help="Repeats a drill's faults and traffic.")] = None,
    minutes: Annotated[float, typer.Option(help="How long the traffic lasts.")] = 1,
    rate: Annotated[int, typer.Option(min=1, max=5000, help="Payments a second.")] = 200,
    brokers: Annotated[int, typer.Option(help="1, or 3 to lose a partition's leader.")] = 1,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Only this kind of fault, one at a time.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Break a throwaway stack under load and count the damage. Exit 1 if there is any."""
    require_local_extra()
    from payonce.local.drill.plan import KINDS

    if brokers not in (1, 3):
        raise Fatal("--brokers is 1 or 3.")
    if not 0 < minutes * 60 * rate <= _MOST_PAYMENTS:
        raise Fatal(f"--minutes and --rate must make between 1 and {_MOST_PAYMENTS:,} payments.")
    if unknown := [kind for kind in only or () if kind not in KINDS]:
        raise Fatal(f"There is no fault called {unknown[0]}. Choose from {', '.join(KINDS)}.")
    from payonce.local.drill import run

    seed = secrets.randbelow(1_000_000) if seed is None else seed
    note(f"Seed {seed}")
    logging.getLogger("kafka").disabled = True  # or the drill's own clients would log each killed broker
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = run.drill(seed, seconds=minutes * 60, rate=rate, brokers=brokers, only=only or (), report=note)
    if as_json:
        print_json(result)
    else:
        _print(result)
    if not result.passed:
        raise typer.Exit(1)


def _print(result: "Result") -> None:
    from payonce.local.drill.recovery_times import by_kind

    say()
    say(f"Seed {result.seed}: {result.payments:,} payments, {sum(result.faults.values())} faults.")
    say(f"The providers paid {result.paid:,}, {result.paid_under_faults:,} of them before the healing.")
    say()
    if result.recoveries:
        print_table(by_kind(result.recoveries), RECOVERY, right=list(RECOVERY)[1:])
        say()
    rows = [
        {"what": DAMAGE[name], "count": len(found), "first": min(found, default="")}
        for name, found in result.damage
    ]
    examples = {} if result.passed else {"For example": "first"}
    print_table(rows, {"Damage": "what", "Count": "count"} | examples, right=["Count"])
    say()
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in result.cases.items())
    say(f"Payments that need a person: {result.needed_a_person:,}" + (reasons and f" ({reasons})"))
    if result.misled_by_provider:
        say(f"False failures that a provider never took back: {result.misled_by_provider:,}")
    if result.crashes:
        say(f"Ended by themselves: {', '.join(result.crashes)}")
    if not result.came_to_rest:
        say("The stack never came to rest.")
    if result.logs:
        say(f"Logs: {result.logs}")
