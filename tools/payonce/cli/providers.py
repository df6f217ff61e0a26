"""`payonce providers`."""

from pathlib import Path
from typing import Annotated

import typer

from payonce.cli.operator import As, recovery_as
from payonce.cli.output import Columns, Json, Row, print_json, print_table, say
from payonce.cli.target import Dir, Target

app = typer.Typer(help="List, pause and resume connectors.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="A connector's name, as `list` shows it.")]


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
    "Connector": "connector",
    "Provider": "providerType",
    "Pool": "pool",
    "Condition": "condition",
    "Meaning": _meaning,
    "Status queries": lambda state: "failing" if state["queriesFailing"] else "ok",
}


@app.command("list")
def list_(folder: Dir = None, as_json: Json = False) -> None:
    """List the connectors, with the provider, pool and condition of each."""
    with Target(folder).recovery() as recovery:
        print_table(
            recovery.get("/api/Providers")["items"], _COLUMNS, as_json=as_json, empty="No connectors."
        )


@app.command()
def pause(name: Name, operator: As = None, folder: Dir = None, as_json: Json = False) -> None:
    """Send nothing more through a connector until someone resumes it."""
    _pause_or_resume(name, "pause", operator, folder, as_json)


@app.command()
def resume(name: Name, operator: As = None, folder: Dir = None, as_json: Json = False) -> None:
    """End an operator's pause or an automatic pause, or try a refused password again."""
    _pause_or_resume(name, "resume", operator, folder, as_json)


def _pause_or_resume(
    name: str, action: str, operator: str | None, folder: Path | None, as_json: bool
) -> None:
    from payonce.client.http import path

    with recovery_as(folder, operator) as recovery:
        state = recovery.post(path("/api/Providers/{}/{}", name, action))
    if as_json:
        print_json(state)
    else:
        say(f"{state['connector']}: {_meaning(state)}")
