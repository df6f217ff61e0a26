"""`payonce providers`."""

from pathlib import Path
from typing import Annotated

import typer

from payonce.cli.operator import As, recovery_as
from payonce.cli.output import Columns, Json, Row, print_json, print_table, say
from payonce.cli.target import Dir, Target

app = typer.Typer(help="See whether providers are being called; pause and resume them.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="As `list` shows it.")]


def _meaning(state: Row) -> str:
    return " ".join(filter(None, [_condition(state), state.get("advice")]))


def _condition(state: Row) -> str:
    match state["condition"]:
        case "held":
            return f"Paused by {state['heldBy']}. Payments wait until someone resumes it; queries go on."
        case "stopped":
            return "Stopped."
        case "paused":
            scope = " Only payouts and refunds wait." if state["outgoingOnly"] else ""
            scope = " Only collections wait." if state.get("collectionsOnly") else scope
            return f"Paused until {state['pausedUntil'][11:19]} UTC: {state.get('pauseReason')}.{scope}"
        case "tripped":
            return "Not answering. Payments wait, and go on by themselves once a probe gets through."
    return "Taking payments."


_COLUMNS: Columns = {
    "Provider": "provider",
    "Condition": "condition",
    "Meaning": _meaning,
    "Status queries": lambda state: "failing" if state["queriesFailing"] else "ok",
}


@app.command("list")
def list_(folder: Dir = None, as_json: Json = False) -> None:
    """List the providers and their condition."""
    with Target(folder).recovery() as recovery:
        print_table(recovery.get("/api/Providers")["items"], _COLUMNS, as_json=as_json, empty="No providers.")


@app.command()
def pause(name: Name, operator: As = None, folder: Dir = None, as_json: Json = False) -> None:
    """Send nothing more to a provider until someone resumes it."""
    _switch(name, "pause", operator, folder, as_json)


@app.command()
def resume(name: Name, operator: As = None, folder: Dir = None, as_json: Json = False) -> None:
    """End a pause, whether an operator or a fault began it, or try a refused password again."""
    _switch(name, "resume", operator, folder, as_json)


def _switch(name: str, action: str, operator: str | None, folder: Path | None, as_json: bool) -> None:
    from payonce.client.http import path

    with recovery_as(folder, operator) as recovery:
        state = recovery.post(path("/api/Providers/{}/{}", name, action))
    if as_json:
        print_json(state)
    else:
        say(f"{state['provider']}: {_meaning(state)}")
