"""The conversation: check, preview, ask, send, watch, report."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from payonce.cli.output import answered, console, note, print_json, say
from payonce.cli.send.batch import AT_REST, Batch, Survey
from payonce.cli.send.outcome import Outcome, outcome_of, write_unpaid
from payonce.cli.send.plan import Action, Payout
from payonce.cli.send.rows import Fault, Terms, load, read_payouts
from payonce.cli.target import Target
from payonce.runtime.errors import Fatal
from payonce.schemas.money import format_minor

EXIT_NOT_ALL_PAID = 1
EXIT_INTERRUPTED = 130

_MOST_LISTED = 20
_CARRY_ON = "Run the same command again to carry on; it pays nobody twice."
_ACTIONS = {
    Action.NEW: "New",
    Action.CORRECTED: "Corrected after failing",
    Action.RETRIED: "To retry",
    Action.ALREADY_SENT: "Already sent",
    Action.LEFT_UNPAID: "Failed or cancelled, left",
}


@dataclass(frozen=True)
class Options:
    file: Path
    batch: str
    wallet_id: str
    settlement_date: date | None
    dry_run: bool
    yes: bool
    retry_failed: bool
    wait_seconds: float
    as_json: bool


def run(target: Target, options: Options) -> int:
    name = " ".join(options.batch.split())
    if not (0 < len(name) <= 140 and name.isprintable()):
        raise Fatal("--batch needs a name of 1 to 140 characters, such as wages-2026-08.")
    table = load(options.file)
    with target.ingest() as ingest:
        batch = Batch(ingest, name, options.wallet_id, options.settlement_date)
        conversation = _Conversation(batch, options)
        payouts, faults = read_payouts(
            table, Terms(batch.offers, batch.wallet_id, batch.settlement_date, _today())
        )
        try:
            if faults:
                conversation.refuse(faults, len(table.rows))
            return conversation.pay(payouts, table.ignored)
        except KeyboardInterrupt:
            note(f"Interrupted. Whatever was sent goes on. {_CARRY_ON}")
            return EXIT_INTERRUPTED
        finally:
            if options.as_json:
                print_json(conversation.report)


class _Conversation:
    def __init__(self, batch: Batch, options: Options) -> None:
        self.report: dict[str, Any] = {"batch": batch.name, "batchId": batch.id, "sent": 0}
        self._batch = batch
        self._options = options
        self._tell = note if options.as_json else say

    def refuse(self, faults: Sequence[Fault], rows: int) -> None:
        self.report["errors"] = [asdict(fault) for fault in faults]
        for fault in faults:
            note(f"Row {fault.row}{f', {fault.column}' if fault.column else ''}: {fault.detail}")
        raise Fatal(f"{len(faults):,} of {rows:,} rows cannot be paid as written. Nothing was sent.")

    def pay(self, payouts: Sequence[Payout], ignored: Sequence[str]) -> int:
        batch, options = self._batch, self._options
        currencies = sorted({payout.currency for payout in payouts})
        available = {currency: batch.available_minor(currency) for currency in currencies}
        survey = batch.survey(payouts, options.retry_failed)
        self._preview(survey, available, ignored)
        if options.dry_run:
            self._tell("This was a dry run. Nothing was sent.")
            return EXIT_NOT_ALL_PAID if survey.doubts else 0
        if survey.to_send:
            self._ask(survey)
            survey = self._commit(payouts, survey)
        self._send_and_watch(survey)
        payments = batch.payments()
        return self._conclude([outcome_of(step, payments) for step in survey.steps])

    def _preview(self, survey: Survey, available: Mapping[str, int], ignored: Sequence[str]) -> None:
        batch, tell = self._batch, self._tell
        actions = Counter(step.action for step in survey.steps)
        totals: Counter[str] = Counter()
        for step in survey.to_send:
            totals[step.payout.currency] += step.payout.amount_minor
        remarks = [f"Row {step.payout.row}: {step.remark}." for step in survey.steps if step.remark]
        self.report |= {
            "rows": len(survey.steps),
            **{action.value: actions[action] for action in Action},
            "totals": {
                currency: {"toSendMinor": totals[currency], "availableMinor": funds}
                for currency, funds in available.items()
            },
            "ignoredColumns": ignored,
            "remarks": remarks,
            "doubts": list(survey.doubts.values()),
        }
        day = batch.settlement_date
        past = day is not None and day < _today()
        when = f"on {day}" if day and not past else "now"
        tell(f"Batch {batch.name} ({batch.id}), from {batch.wallet_id}, {when}")
        tell(f"  {'Rows':<26}{len(survey.steps):>9,}")
        for action, label in _ACTIONS.items():
            if actions[action] or action is Action.ALREADY_SENT:
                tell(f"  {label:<26}{actions[action]:>9,}")
        for currency, funds in available.items():
            total = totals[currency]
            tell(f"To send: {format_minor(total, currency)}, of {format_minor(funds, currency)} available")
            if total > funds:
                short = format_minor(total - funds, currency)
                tell(f"Warning: the wallet is {short} short. Rows that it cannot cover will fail.")
        if past and survey.to_send:
            tell(f"Warning: {day} is past, so these rows are paid at once.")
        if ignored:
            tell(f"Ignored columns: {', '.join(ignored)}")
        self._list(remarks)
        for doubt in survey.doubts.values():
            tell(f"Check: {doubt}")

    def _ask(self, survey: Survey) -> None:
        if survey.doubts:
            if not sys.stdin.isatty():
                raise Fatal(
                    "This might pay someone twice, so it needs a yes typed at a terminal, "
                    "which --yes does not give. Nothing was sent."
                )
            _require("This might pay someone twice. To pay all the same, type 'pay again':", "pay again")
        if not self._options.yes:
            if not sys.stdin.isatty():
                raise Fatal("There is no terminal to ask at. Add --yes to send. Nothing was sent.")
            _require(f"Send {len(survey.to_send):,} payments? [y/N]", "y", "yes")

    def _commit(self, payouts: Sequence[Payout], agreed: Survey) -> Survey:
        """Announces, then looks again: of two runs at once, at least one sees the other."""
        self._batch.announce(payouts, agreed)
        survey = self._batch.survey(payouts, self._options.retry_failed)
        ids = {step.payment_id for step in agreed.to_send}
        if survey.doubts.keys() - agreed.doubts.keys():
            raise Fatal(
                "Other payments like these arrived after the preview. Nothing was sent. Run it again."
            )
        # A row that failed in the meantime was not agreed to, and waits for the next run.
        kept = [
            step if not step.sends or step.payment_id in ids else before
            for step, before in zip(survey.steps, agreed.steps, strict=True)
        ]
        return Survey(kept, survey.size, survey.doubts)

    def _send_and_watch(self, survey: Survey) -> None:
        to_send, screen = survey.to_send, console(stderr=True)
        size = survey.size + len(to_send)
        columns = TextColumn("{task.description:<8}"), BarColumn(), MofNCompleteColumn()
        tenths: dict[str, int] = {}
        with Progress(*columns, console=screen, disable=not screen.is_terminal) as progress:
            tasks = {
                "Sent": progress.add_task("Sent", total=len(to_send), visible=bool(to_send)),
                "Settled": progress.add_task("Settled", total=size),
            }

            def show(stage: str, done: int, total: int) -> None:
                progress.update(tasks[stage], completed=done, total=total)
                if not screen.is_terminal and tenths.get(stage) != (tenth := 10 * done // total):
                    tenths[stage] = tenth
                    note(f"{stage} {done:,} of {total:,}")

            def sent(rows: int) -> None:
                self.report["sent"] += rows
                show("Sent", self.report["sent"], len(to_send))

            def settled(counts: Mapping[str, int]) -> None:
                show("Settled", sum(counts.get(s, 0) for s in AT_REST), max(size, sum(counts.values())))

            try:
                self._batch.send(to_send, sent)
                self._batch.watch(size, self._options.wait_seconds, settled)
            except Fatal as error:
                raise Fatal(f"{error} {_CARRY_ON}") from None

    def _conclude(self, outcomes: Sequence[Outcome]) -> int:
        counts = Counter(outcome.status for outcome in outcomes)
        unpaid = [outcome for outcome in outcomes if outcome.status not in ("succeeded", "scheduled")]
        self.report["counts"] = dict(counts)
        self.report["payments"] = [
            {"row": one.payout.row, "paymentId": one.payment_id, "status": one.status, "reason": one.reason}
            for one in outcomes
        ]
        self._tell(", ".join(f"{number:,} {status}" for status, number in counts.most_common()) + ".")
        self._list([_describe(outcome) for outcome in unpaid])
        if counts["escalated"]:
            self._tell("Escalated rows may have been paid, and an operator is finding out. Do not pay them.")
        if counts.keys() - {*AT_REST, "conflict"}:
            self._tell(f"Some rows are still under way. {_CARRY_ON}")
        if failed := [outcome for outcome in unpaid if outcome.status == "failed"]:
            path = write_unpaid(self._options.file, failed)
            self.report["failedFile"] = str(path)
            self._tell(f"The failed rows are in {path}.")
            self._tell("Correct them there, and send that file with the same --batch and --retry-failed.")
        if cancelled := [outcome for outcome in unpaid if outcome.status == "cancelled"]:
            path = write_unpaid(self._options.file, cancelled)
            self.report["cancelledFile"] = str(path)
            self._tell(f"The cancelled rows are in {path}. To pay them, send it under a new --batch name.")
        return EXIT_NOT_ALL_PAID if unpaid else 0

    def _list(self, lines: Sequence[str]) -> None:
        for line in lines[:_MOST_LISTED]:
            self._tell(f"  {line}")
        if len(lines) > _MOST_LISTED:
            self._tell(f"  and {len(lines) - _MOST_LISTED:,} more, which --json lists")


def _today() -> date:
    return datetime.now().astimezone().date()


def _describe(outcome: Outcome) -> str:
    reason = f" ({outcome.reason})" if outcome.reason else ""
    return f"Row {outcome.payout.row}, {outcome.payout}: {outcome.status}{reason}"


def _require(question: str, *answers: str) -> None:
    if not answered(question, *answers):
        raise Fatal("Nothing was sent.")
