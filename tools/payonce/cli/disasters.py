"""`payonce rebuild-topics` and `payonce hold-unsent`, which are needed after Kafka has lost records."""

import asyncio
import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from payonce.cli.operator import operator_name
from payonce.cli.output import Json, note, print_json, print_table, say
from payonce.cli.running import require_local_extra
from payonce.cli.target import Dir, Target, is_stopped_stack, stack_folder, user_settings
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.rebuild.run import Rebuilt
    from payonce.runtime.settings import Settings


def rebuild_topics(folder: Dir = None, as_json: Json = False) -> None:
    """Fill an empty Kafka cluster, or topics that were lost, from Postgres."""
    from payonce.rebuild import run
    from payonce.runtime.migrations import migrate

    def progress(line: str) -> None:
        if sys.stderr.isatty():
            print(line, end="\r", file=sys.stderr)

    logging.getLogger("kafka").setLevel(logging.ERROR)  # a new cluster makes the client warn, and then retry
    with _settings(folder) as settings:
        migrate(settings, passwords={}, topics=False)  # the backup may be from an earlier release
        rebuilt = asyncio.run(run.rebuild_topics(settings, progress))
    if as_json:
        print_json(rebuilt or {"records": {}, "paused": []})
    elif rebuilt:
        _explain(rebuilt, folder)
    else:
        say("Kafka has every topic that this database needs. Nothing was changed.")


def _explain(rebuilt: "Rebuilt", folder: Path | None) -> None:
    rows = [{"Topic": topic, "Records": f"{count:,}"} for topic, count in rebuilt.records.items()]
    print_table(rows, {"Topic": "Topic", "Records": "Records"}, right=["Records"])
    last = rebuilt.last_request_at
    say()
    say("Whatever was on these topics and had not been read is lost:")
    say("- Requests and cancels. Such a payment answers 404, though its request got a 202.")
    if last:
        say(f"  The newest payment here was admitted at {last:%Y-%m-%d %H:%M:%S} UTC.")
    say("  Ask merchants and producers to send their recent requests and cancels again, with the same ids.")
    say(f"- Replies and callbacks. Payments in flight: {rebuilt.in_flight:,}. Recovery asks about each.")
    say("  `payonce reconcile` with a statement finds a payment that succeeded but whose callback was lost.")
    say()
    say("Now:")
    say("1. Back up Postgres, because earlier backups do not fit these topics.")
    say(f"2. If this database was restored from a backup, run {_command('hold-unsent', folder)}.")
    say(f"   Payments that wait to be sent: {rebuilt.waiting:,}. After a restore, some may have been paid.")
    say(f"3. Start the services, and run {_command('reconcile', folder)}.")
    say(f"4. The connectors are paused. Run {_resume(rebuilt.paused, folder)}.")


def _command(words: str, folder: Path | None) -> str:
    return f"`payonce {words}{f' --dir {shlex.quote(str(folder))}' if folder else ''}`"


def _resume(connectors: list[str], folder: Path | None) -> str:
    return " and ".join(_command(f"providers resume {name}", folder) for name in connectors)


def hold_unsent(
    names: Annotated[
        list[str] | None, typer.Argument(help="Connectors. The default is those with no idempotency.")
    ] = None,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Turn waiting payments into cases, after Postgres and Kafka were both restored to an earlier time."""
    from payonce.schemas.payments import HELD_AFTER_RESTORE

    with _settings(folder) as settings:
        held = asyncio.run(_hold(settings, names or []))
    if as_json:
        print_json({"held": held})
        return
    say(f"Paused: {', '.join(held)}. Until you resume, the processor turns each waiting payment into a case.")
    say("That includes requests that arrive meanwhile, but no payment for a later date.")
    say("Recovery asks the provider about each payout, and closes the case of one that was paid.")
    say()
    say("Now:")
    say("1. Start the services. Open the wallets and enter the deposits that are newer than the backup.")
    say("2. Have merchants send again the requests and cancels that they sent after the backup.")
    say(f"3. Run {_resume(held, folder)}. The cases stay open.")
    say(f"4. Run {_command('reconcile --statement FILE --apply', folder)} for the time since the backup.")
    say(f"5. Decide what is left in {_command(f'cases list --reason {HELD_AFTER_RESTORE}', folder)}.")


async def _hold(settings: "Settings", names: list[str]) -> list[str]:
    from payonce.directory.audit import audit
    from payonce.providers import unsent_holds
    from payonce.providers.connector_store import known_connectors
    from payonce.runtime.database import Database

    operator = await operator_name(settings, trust_backup=True)
    async with (
        Database(settings.database_url.get_secret_value(), "recovery", size=1) as database,
        database.transaction() as connection,
    ):
        known = await known_connectors(connection)
        if unknown := set(names) - known.keys():
            raise Fatal(f"There is no connector called {min(unknown)}. Choose from {', '.join(known)}.")
        connectors = sorted(set(names or (name for name, idempotent in known.items() if not idempotent)))
        for connector in connectors:
            await unsent_holds.hold_unsent(connection, connector, operator)
        await audit(connection, operator, "provider.held_unsent", connectors)
    return connectors


@contextmanager
def _settings(folder: Path | None) -> Iterator["Settings"]:
    """If the target is a stopped local stack, this starts its Kafka and Postgres, but not its services."""
    from payonce.runtime.settings import Settings

    if not is_stopped_stack(folder):
        yield Target(folder).load(Settings)
        return
    require_local_extra()
    from payonce.local.stack import Stack

    note("The stack is not running, so this command starts its Kafka and Postgres for a moment.")
    with Stack(stack_folder(folder), processes=(), check_topics=False, environment=user_settings()):
        yield Target(stack_folder(folder)).load(Settings)
