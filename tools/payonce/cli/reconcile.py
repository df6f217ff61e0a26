"""`payonce reconcile`. It connects to the stores and the providers itself, with recovery's database role."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from payonce.cli.operator import operator_name
from payonce.cli.output import Columns, Json, Row, console, note, print_json, print_table, say
from payonce.cli.period import Since, Until, moment
from payonce.cli.target import Dir, Target
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.reconciliation import Report

_MOST_SHOWN = 100


def reconcile(
    since: Since = None,
    until: Until = None,
    statement: Annotated[
        list[Path] | None, typer.Option(help="A statement file from a provider. May be repeated.")
    ] = None,
    connector: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The connector that the statements are of, if they do not say."),
    ] = None,
    apply: Annotated[
        bool,
        typer.Option("--apply", help="Settle cases, fill in receipts and book fees from the statements."),
    ] = False,
    csv: Annotated[Path | None, typer.Option(help="Also write the differences to this file.")] = None,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Compare the topics, the payments, the books and the providers' records. Exits 1 on a difference."""
    from payonce import reconciliation
    from payonce.files.tables import read_file
    from payonce.providers.registry import all_connectors
    from payonce.runtime.settings import Settings

    if connector is not None and not statement:
        raise Fatal("--connector says whose statement a file is, so it needs --statement.")
    target = Target(folder)  # this puts a local stack's connectors into the environment
    connectors = all_connectors()
    statements = [
        one
        for path in statement or ()
        for one in reconciliation.read_statements(read_file(path), path.name, connectors, connector)
    ]
    if csv and csv.exists() and any(csv.samefile(path) for path in statement or ()):
        raise Fatal(f"--csv would overwrite the statement {csv.name}. Name another file.")
    if csv and not csv.parent.is_dir():
        raise Fatal(f"There is no folder {csv.parent} for --csv.")
    settings = target.load(Settings)
    start, end = moment(since, "--from", settings.time_zone), moment(until, "--to", settings.time_zone)
    with ExitStack() as held:
        applying = None
        if apply:
            ledger = held.enter_context(target.ledger())
            applying = reconciliation.Applying(asyncio.run(operator_name(settings)), ledger)
        progress = held.enter_context(_progress())
        report = asyncio.run(
            reconciliation.reconcile(
                settings, since=start, until=end, statements=statements, apply=applying, progress=progress
            )
        )
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if csv:
        csv.write_bytes(report.to_csv().encode())
    if len(report.differences) < report.difference_count:
        note(f"Only {len(report.differences):,} differences are named. Narrow the range for the rest.")
    raise typer.Exit(0 if report.clean else 1)


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Shows progress bars on a terminal. Anywhere else, it prints a line for each stage."""
    from rich.progress import Progress, TaskID

    stages: dict[str, TaskID] = {}
    on_terminal = sys.stderr.isatty()
    with Progress(console=console(stderr=True), transient=True, disable=not on_terminal) as bars:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
                if not on_terminal:
                    note(stage)
            bars.update(stages[stage], completed=done, total=total or None)

        yield advance


def _amount(row: Row) -> str:
    from payonce.schemas.money import format_minor

    if row["amount_minor"] is None:
        return ""
    try:
        return format_minor(row["amount_minor"], row["currency"])
    except ValueError:
        return f"{row['amount_minor']} minor units of {row['currency']}"


_COLUMNS: Columns = {
    "Difference": "kind",
    "Payment": "payment_id",
    "Amount": _amount,
    "Reference": "reference",
    "Detail": "detail",
}


_OWN_MOVE_COLUMNS: Columns = {
    "Own move": "kind",
    "Paid in": lambda row: _amount(row) if row["paid_in"] else "",
    "Withdrawn": lambda row: "" if row["paid_in"] else _amount(row),
    "Reference": "reference",
    "Detail": "detail",
}


def _print_own_moves(report: "Report") -> None:
    say(f"Moves of your own money, which are not differences: {report.own_move_count:,}.")
    print_table(map(vars, report.own_moves[:_MOST_SHOWN]), _OWN_MOVE_COLUMNS, right=["Paid in", "Withdrawn"])
    if report.own_move_count > _MOST_SHOWN:
        say(f"The first {_MOST_SHOWN} are shown. Add --json for more.")
    say()


def _print_report(report: "Report") -> None:
    seconds = (report.finished_at - report.started_at).total_seconds()
    say(
        f"Compared {report.payments:,} payments, {report.journals:,} journals and {report.records:,} records "
        f"in {seconds:.1f} s. In flight: {report.in_flight:,}."
    )
    for one in report.providers:
        verdict = f"compared, {one.lines:,} lines" if one.compared else "NOT compared"
        say(f"{one.provider}: {verdict}. {one.note}")
    say()
    if report.own_moves:
        _print_own_moves(report)
    clean = "No differences."
    if report.left_out:
        clean += f" Not compared: {', '.join(report.left_out)}."
    print_table(map(vars, report.differences[:_MOST_SHOWN]), _COLUMNS, right=["Amount"], empty=clean)
    if not report.clean:
        say()
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.counts.items())
        say(f"Differences: {report.difference_count:,} ({kinds}).")
    if report.difference_count > _MOST_SHOWN:
        say(f"The first {_MOST_SHOWN} are shown. Add --csv FILE or --json for more.")
    if applied := report.applied:
        say(
            f"Applied: {applied.evidence:,} lines as evidence, {applied.proposals:,} proposals for approval, "
            f"{applied.fees_booked:,} fees ({applied.fees_already_booked:,} were booked before)."
        )
        if applied.evidence and not report.clean:
            say("The differences are from before that. Run this again to see which remain.")
