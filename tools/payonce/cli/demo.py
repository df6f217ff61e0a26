"""`payonce demo`."""

import shlex
import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from payonce.cli.output import note, say
from payonce.cli.running import require_local_extra

if TYPE_CHECKING:
    from payonce.local.stack import Stack

_DEMO_PROCESSES = ("ingest", "processor", "recovery", "ledger")


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the stack up until Ctrl-C.")] = False,
) -> None:
    """Start a throwaway stack with simulated providers, and show that it never pays twice."""
    require_local_extra()
    from payonce.local.demo import SHORT_TIMINGS, DemoFailed, tell
    from payonce.local.processes import PROCESSES
    from payonce.local.stack import throwaway

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    note("Starting Kafka, Postgres, the services and simulated providers. No real money moves.")
    note("")
    try:
        with throwaway(processes=PROCESSES if keep else _DEMO_PROCESSES, environment=SHORT_TIMINGS) as stack:
            case = tell(stack, say)
            if keep:
                with suppress(KeyboardInterrupt):
                    _print_next_steps(stack, case["caseId"])
                    while True:
                        signal.pause()
    except DemoFailed as error:
        note(f"The story did not end as told: {error}. The logs are in {stack.folder.path / 'logs'}.")
        raise typer.Exit(1) from None


def _print_next_steps(stack: "Stack", case_id: str) -> None:
    for line in (
        "",
        f"The console is at {stack.console_url}. One operator decides the case, and the other approves:",
        *(f"  operator-{number} signs in with {key}" for number, key in enumerate(stack.operator_keys, 1)),
        "Or, from another terminal:",
        f"  export PAYONCE_DIR={shlex.quote(str(stack.folder.path))}",
        f"  payonce cases show {case_id}",
        f"  payonce cases decide {case_id} --outcome succeeded --evidence 'On the statement'",
        f"  payonce cases approve {case_id} --as operator-2",
        f"The merchant API is at {stack.ingest_url}, and its key is in $PAYONCE_DIR/stack.json.",
        "Ctrl-C stops the stack and deletes it.",
    ):
        say(line)
