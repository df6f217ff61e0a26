"""One run of `payonce send`. It checks the file, shows a preview, asks, sends, watches and reports."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from payonce.cli.output import answered, console, note, print_json, say
from payonce.cli.send.batch import NOT_AWAITED, BatchClient, BatchPlan, PayingWallet
from payonce.cli.send.connectors import choose_connectors
from payonce.cli.send.plan import Action, Payout
from payonce.cli.send.results import RowResult, result_of, write_unpaid
from payonce.cli.send.rows import RowContext, RowError, currencies_in, load, read_payouts
from payonce.cli.target import Target
from payonce.files.tables import Table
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
    connectors: Sequence[str]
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
        batch = BatchClient(ingest, name, options.wallet_id, options.settlement_date)
        sending = _SendRun(batch, options)
        try:
            return sending.pay(table)
        except KeyboardInterrupt:
            note(f"Interrupted. Whatever was sent goes on. {_CARRY_ON}")
            return EXIT_INTERRUPTED
        finally:
            if options.as_json:
                print_json(sending.report)


class _SendRun:
    def __init__(self, batch: BatchClient, options: Options) -> None:
        self.report: dict[str, Any] = {"batch": batch.name, "batchId": batch.id, "sent": 0}
        self._batch = batch
        self._options = options
        self._tell = note if options.as_json else say

    def _refuse(self, errors: Sequence[RowError], rows: int) -> None:
        self.report["errors"] = [asdict(error) for error in errors]
        for error in errors:
            note(f"Row {error.row}{f', {error.column}' if error.column else ''}: {error.detail}")
        raise Fatal(f"{len(errors):,} of {rows:,} rows cannot be paid as written. Nothing was sent.")

    def pay(self, table: Table) -> int:
        batch, options = self._batch, self._options
        currencies = sorted(currencies_in(table).intersection(batch.payout_currencies))
        wallets = {currency: batch.read_wallet(currency) for currency in currencies}
        pools = {currency: wallet.pool for currency, wallet in wallets.items()}
        connectors = choose_connectors(batch.offered_connectors(), pools, options.connectors)
        context = RowContext(
            batch.payout_currencies, connectors, batch.wallet_id, batch.settlement_date, _today()
        )
        payouts, errors = read_payouts(table, context)
        if errors:
            self._refuse(errors, len(table.rows))
        names = {currency: connector.name for currency, connector in connectors.items()}
        plan = batch.make_plan(payouts, options.retry_failed)
        self._preview(plan, wallets, names, table.ignored)
        if options.dry_run:
            self._tell("This was a dry run. Nothing was sent.")
            return EXIT_NOT_ALL_PAID if plan.doubts else 0
        if plan.to_send:
            self._ask(plan)
            plan = self._announce_and_plan_again(payouts, plan)
        self._send_and_watch(
            plan, {currency: name for currency, name in names.items() if name in options.connectors}
        )
        payments = batch.payments()
        return self._report_results([result_of(step, payments) for step in plan.steps])

    def _preview(
        self,
        plan: BatchPlan,
        wallets: Mapping[str, PayingWallet],
        connectors: Mapping[str, str],
        ignored: Sequence[str],
    ) -> None:
        batch, tell = self._batch, self._tell
        available = {currency: wallet.available_minor for currency, wallet in wallets.items()}
        actions = Counter(step.action for step in plan.steps)
        totals: Counter[str] = Counter()
        for step in plan.to_send:
            totals[step.payout.currency] += step.payout.amount_minor
        remarks = [f"Row {step.payout.row}: {step.remark}." for step in plan.steps if step.remark]
        self.report |= {
            "rows": len(plan.steps),
            **{action.value: actions[action] for action in Action},
            "totals": {
                currency: {"toSendMinor": totals[currency], "availableMinor": funds}
                for currency, funds in available.items()
            },
            "connectors": connectors,
            "ignoredColumns": ignored,
            "remarks": remarks,
            "doubts": list(plan.doubts.values()),
        }
        day = batch.settlement_date
        past = day is not None and day < _today()
        when = f"on {day}" if day and not past else "now"
        tell(f"Batch {batch.name} ({batch.id}), from {batch.wallet_id}, {when}")
        tell(f"  {'Rows':<26}{len(plan.steps):>9,}")
        for action, label in _ACTIONS.items():
            if actions[action] or action is Action.ALREADY_SENT:
                tell(f"  {label:<26}{actions[action]:>9,}")
        for currency, funds in available.items():
            total = totals[currency]
            tell(f"To send: {format_minor(total, currency)}, of {format_minor(funds, currency)} available")
            if total:
                tell(f"Through the connector {connectors[currency]}")
            if total > funds:
                short = format_minor(total - funds, currency)
                tell(f"Warning: the wallet is {short} short. Rows that it cannot cover will fail.")
        if past and plan.to_send:
            tell(f"Warning: {day} is past, so these rows are paid at once.")
        if ignored:
            tell(f"Ignored columns: {', '.join(ignored)}")
        self._list(remarks)
        for doubt in plan.doubts.values():
            tell(f"Check: {doubt}")

    def _ask(self, plan: BatchPlan) -> None:
        if plan.doubts:
            if not sys.stdin.isatty():
                raise Fatal(
                    "This might pay someone twice, so it needs a yes typed at a terminal, "
                    "which --yes does not give. Nothing was sent."
                )
            _require_answer(
                "This might pay someone twice. To pay all the same, type 'pay again':", "pay again"
            )
        if not self._options.yes:
            if not sys.stdin.isatty():
                raise Fatal("There is no terminal to ask at. Add --yes to send. Nothing was sent.")
            _require_answer(f"Send {len(plan.to_send):,} payments? [y/N]", "y", "yes")

    def _announce_and_plan_again(self, payouts: Sequence[Payout], agreed: BatchPlan) -> BatchPlan:
        """If two runs start at once, at least one sees the other, because each announces before it looks."""
        self._batch.announce(payouts, agreed)
        plan = self._batch.make_plan(payouts, self._options.retry_failed)
        ids = {step.payment_id for step in agreed.to_send}
        if plan.doubts.keys() - agreed.doubts.keys():
            raise Fatal(
                "Other payments like these arrived after the preview. Nothing was sent. Run it again."
            )
        # The user has not agreed to retry a payment that failed after the preview. It waits for the next run.
        kept = [
            step if not step.sends or step.payment_id in ids else before
            for step, before in zip(plan.steps, agreed.steps, strict=True)
        ]
        return BatchPlan(kept, plan.size, plan.doubts)

    def _send_and_watch(self, plan: BatchPlan, named_connectors: Mapping[str, str]) -> None:
        to_send, screen = plan.to_send, console(stderr=True)
        size = plan.size + len(to_send)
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
                show("Settled", sum(counts.get(s, 0) for s in NOT_AWAITED), max(size, sum(counts.values())))

            try:
                self._batch.send(to_send, named_connectors, sent)
                self._batch.watch(size, self._options.wait_seconds, settled)
            except Fatal as error:
                raise Fatal(f"{error} {_CARRY_ON}") from None

    def _report_results(self, results: Sequence[RowResult]) -> int:
        counts = Counter(result.status for result in results)
        unpaid = [result for result in results if result.status not in ("succeeded", "scheduled")]
        self.report["counts"] = dict(counts)
        self.report["payments"] = [
            {"row": one.payout.row, "paymentId": one.payment_id, "status": one.status, "reason": one.reason}
            for one in results
        ]
        self._tell(", ".join(f"{number:,} {status}" for status, number in counts.most_common()) + ".")
        self._list([_describe(result) for result in unpaid])
        if counts["escalated"]:
            self._tell("Escalated rows may have been paid, and an operator is finding out. Do not pay them.")
        if counts.keys() - {*NOT_AWAITED, "conflict"}:
            self._tell(f"Some rows are still under way. {_CARRY_ON}")
        if failed := [result for result in unpaid if result.status == "failed"]:
            path = write_unpaid(self._options.file, failed)
            self.report["failedFile"] = str(path)
            self._tell(f"The failed rows are in {path}.")
            self._tell("Correct them there, and send that file with the same --batch and --retry-failed.")
        if cancelled := [result for result in unpaid if result.status == "cancelled"]:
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


def _describe(result: RowResult) -> str:
    reason = f" ({result.reason})" if result.reason else ""
    return f"Row {result.payout.row}, {result.payout}: {result.status}{reason}"


def _require_answer(question: str, *answers: str) -> None:
    if not answered(question, *answers):
        raise Fatal("Nothing was sent.")
