"""Commands that run Payonce: a whole local stack, one process, and the migrations."""

import signal
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import typer

from payonce.cli.output import note, print_record, say
from payonce.cli.target import Dir, stack_folder, user_settings
from payonce.local.processes import PROCESSES
from payonce.runtime.errors import Fatal


def require_local_extra() -> None:
    if not (find_spec("rattler") and find_spec("psutil")):
        raise Fatal("This command runs a local stack. Install what it needs: pip install 'payonce[local]'")


def up(folder: Dir = None) -> None:
    """Run a local stack in the foreground, until Ctrl-C."""
    require_local_extra()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        from payonce.local.stack import Stack

        with Stack(stack_folder(folder), environment=user_settings(), report=note) as stack:
            places = {
                "Merchant API": stack.ingest_url,
                "Console": stack.console_url,
                "Cases API": stack.recovery_url,
                "Ledger API": stack.ledger_url,
                "Simulators": stack.simulator_url,
                "Keys": stack.folder.path / "stack.json",
                "Logs": stack.folder.path / "logs",
            }
            print_record(places, {label: label for label in places})
            say("Ready. Ctrl-C stops it.")
            while True:
                signal.pause()


def run(name: Annotated[str, typer.Argument(help=", ".join(PROCESSES))]) -> None:
    """Run one process, with its settings from the environment."""
    if name not in PROCESSES:
        raise Fatal(f"There is no process called {name}. Choose from {', '.join(PROCESSES)}.")
    module = import_module(PROCESSES[name].module)
    if PROCESSES[name].role:
        from payonce.runtime import process

        process.run(name, module.serve)
    else:
        module.main()


def migrate(
    service: Annotated[
        str | None,
        typer.Argument(help="Create no other service's schema. Those that exist are upgraded too."),
    ] = None,
    print_only: Annotated[
        bool, typer.Option("--print", help="Change nothing; print the steps for an administrator.")
    ] = False,
    check: Annotated[bool, typer.Option("--check", help="Change nothing; exit 1 if a step is due.")] = False,
) -> None:
    """Create or upgrade the schemas, roles and topics."""
    from payonce.runtime import migrations
    from payonce.runtime.settings import Settings, load

    if print_only and check:
        raise Fatal("Choose one of --print and --check.")
    schemas = [service] if service else migrations.ALL
    settings = load(Settings)
    if print_only:
        print(migrations.script(settings, schemas), end="")
        return
    due = migrations.pending(settings, schemas)
    if not check:
        migrations.migrate(settings, schemas)
    for step in due:
        say(f"{'Due' if check else 'Done'}: {step}")
    if check and due:
        raise typer.Exit(1)
    say("Up to date.")
