"""The `payonce` command.

Printing the help imports every command's module. To keep that fast, each module imports slow libraries
inside its functions.
"""

import io
import sys

import typer

from payonce.cli import (
    cases,
    dead_letters,
    demo,
    disasters,
    drill,
    keys,
    payments,
    providers,
    reconcile,
    running,
    send,
    wallets,
)
from payonce.runtime.errors import Fatal, Outage

EXIT_ERROR = 2  # 1 is for a command that ran and found something, such as a difference

app = typer.Typer(
    help="A payment pipeline that never pays twice.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(drill.drill)
app.command()(running.up)
app.command()(running.run)
app.command()(running.migrate)
app.command("rebuild-topics")(disasters.rebuild_topics)
app.command("hold-unsent")(disasters.hold_unsent)
app.add_typer(cases.app, name="cases")
app.add_typer(providers.app, name="providers")
app.add_typer(wallets.app, name="wallets")
app.command()(send.send)
app.command()(payments.status)
app.command()(payments.cancel)
app.command()(reconcile.reconcile)
app.command("dead-letters")(dead_letters.dead_letters)
app.add_typer(keys.commands("merchant"), name="merchants")
app.add_typer(keys.commands("operator"), name="operators")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may not have a payee's letters
    try:
        app(prog_name="payonce")
    except (Fatal, Outage, OSError) as error:
        from payonce.cli.output import note

        note("Error: " + " ".join(str(error).split()))
        sys.exit(EXIT_ERROR)
