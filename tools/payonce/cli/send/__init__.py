"""`payonce send`: pays a CSV, Excel or JSON file."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from payonce.cli.output import Json
from payonce.cli.target import Dir, Target


def send(
    file: Annotated[Path, typer.Argument(help="A CSV, Excel or JSON file.", exists=True, dir_okay=False)],
    batch: Annotated[str, typer.Option(help="This payroll's name. Use the same one to send it again.")],
    wallet: Annotated[str, typer.Option(help="The wallet that pays.")],
    date: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Pay on this day, and not now.")
    ] = None,
    connector: Annotated[
        list[str] | None,
        typer.Option(help="The connector that pays, if several can. Repeat it for another currency."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and preview; send nothing.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask, unless someone might be paid twice.")
    ] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Send again the rows that definitely failed.")
    ] = False,
    wait: Annotated[
        float, typer.Option(min=0, help="Stop watching after this many seconds with no progress.")
    ] = 120,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Pay a file. Sending it again under the same batch name pays nobody twice."""
    from payonce.cli.send.run import Options, run

    options = Options(
        file=file,
        batch=batch,
        wallet_id=wallet,
        settlement_date=date.date() if date else None,
        connectors=connector or (),
        dry_run=dry_run,
        yes=yes,
        retry_failed=retry_failed,
        wait_seconds=wait,
        as_json=as_json,
    )
    raise typer.Exit(run(Target(folder), options))
