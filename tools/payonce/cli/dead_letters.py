"""`payonce dead-letters`: lists the records that a service refused, and sends them again."""

import asyncio
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from payonce.cli.operator import operator_name
from payonce.cli.output import Columns, Json, note, print_json, print_table, say
from payonce.cli.period import Since, Until, moment
from payonce.cli.target import Dir, Target
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.runtime.settings import Settings
    from payonce.schemas.dead_letters import DeadLetter

_WARNING = "A request that is accepted this time is paid, even if it was since sent under a new id."
_COLUMNS: Columns = {
    "Origin": "origin",
    "Time (UTC)": lambda letter: f"{letter['at']:%Y-%m-%d %H:%M:%S}",
    "Service": "service",
    "Code": "code",
    "Payment": "payment_id",
    "Cause": "cause",
}


def dead_letters(
    topic: Annotated[str | None, typer.Option(help="Only records from this topic.")] = None,
    code: Annotated[str | None, typer.Option(help="Only this cause, such as conflict.")] = None,
    payment: Annotated[str | None, typer.Option(help="Only records about this payment.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many of the newest to list.")] = 100,
    resend: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ORIGIN", help="Send the record with this origin through again. May be repeated."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Resend without asking.")] = False,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """List the records that a service refused, or send some through again."""
    from payonce.reconciliation.dead_letters import find_letters
    from payonce.runtime.settings import Settings
    from payonce.schemas.topics import Topic

    if topic and topic not in set(Topic):
        raise Fatal(f"There is no topic {topic}. Choose from {', '.join(Topic)}.")
    if resend and (topic or code or payment or since or until):
        raise Fatal("--resend names its records one by one, and takes no filter.")
    settings = Target(folder).load(Settings)
    if resend:
        _resend(settings, {origin.strip() for origin in resend}, yes, as_json)
        return
    start, end = moment(since, "--from", settings.time_zone), moment(until, "--to", settings.time_zone)

    def wanted(letter: "DeadLetter") -> bool:
        return (
            topic in (None, letter.origin.topic)
            and code in (None, letter.code)
            # A record that could not be parsed has its id only in its excerpt.
            and (payment is None or payment.lower() in (letter.payment_id or letter.excerpt.lower()))
            and (start is None or start <= letter.at)
            and (end is None or letter.at < end)
        )

    letters, more = asyncio.run(find_letters(settings.kafka, wanted, limit=limit, since=start))
    if as_json:
        print_json({"items": letters, "more": more})
    else:
        print_table(map(vars, letters), _COLUMNS, empty="No dead letters.")
    if more:
        note(f"These are the newest {limit:,}. Raise --limit, or filter, for the rest.")


def _resend(settings: "Settings", origins: set[str], yes: bool, as_json: bool) -> None:
    from payonce.reconciliation import dead_letters as store

    operator = asyncio.run(operator_name(settings))
    letters = asyncio.run(store.letters_at(settings.kafka, origins))
    if not yes:
        if not sys.stdin.isatty():
            raise Fatal(f"{_WARNING} Add --yes to go on.")
        for letter in letters:
            note(f"{letter.origin} ({letter.code}): {letter.excerpt}")
        if not typer.confirm(f"{_WARNING} Resend?", err=True):
            raise Fatal("Nothing was sent.")
    asyncio.run(store.resend(settings, operator, letters))
    if as_json:
        print_json({"resent": [str(letter.origin) for letter in letters]})
    else:
        say(f"Sent again: {len(letters):,}. One that is refused again is listed under a new origin.")
