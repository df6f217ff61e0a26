"""`payonce cases`.

An action carries the version of each case that was previewed, so a case that has changed since is refused.
"""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from payonce.cli import case_views as views
from payonce.cli.operator import As, recovery_as
from payonce.cli.output import Json, Row, answered, note, print_json, print_table, say
from payonce.cli.target import Dir, Target
from payonce.runtime.chunks import in_chunks
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.client.http import Client

app = typer.Typer(help="Work the payments that need a person.", no_args_is_help=True)

_CASES_PER_REQUEST = 1000
_LINES_SHOWN = 20
_ADVICE = {"own_decision": " On a local stack, name the other with --as, such as --as operator-2."}


class VerdictOption(StrEnum):
    """The same values as `schemas.evidence.Verdict`, which is too slow to import for the help."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RESEND = "resend"


@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    reason: Annotated[str | None, Option(help="Only cases opened for this reason.")] = None
    connector: Annotated[
        str | None, Option("--connector", "--provider", help="Only this connector's cases.")
    ] = None
    merchant: Annotated[str | None, Option(help="Only this merchant's cases.")] = None
    kind: Annotated[str | None, Option(help="Only this kind: payout, collection or refund.")] = None
    owner: Annotated[str | None, Option(help="Only this operator's cases.")] = None
    unassigned: Annotated[bool, Option("--unassigned", help="Only those with no owner.")] = False
    awaiting_approval: Annotated[bool, Option("--awaiting-approval", help="Only those with a proposal.")] = (
        False
    )
    opened_from: Annotated[str | None, Option("--from", help="Opened since, as 2026-08-31T09:00:00Z.")] = None
    opened_to: Annotated[str | None, Option("--to", help="Opened before.")] = None
    folder: Dir = None
    as_json: Json = False

    def query(self) -> dict[str, object]:
        given = {
            "reason": self.reason,
            "provider": self.connector,
            "merchantId": self.merchant,
            "kind": self.kind,
            "owner": self.owner,
            "unassigned": self.unassigned or None,
            "awaitingApproval": self.awaiting_approval or None,
            "openedFrom": self.opened_from,
            "openedTo": self.opened_to,
        }
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class ActionOptions(FilterOptions):
    ids: Annotated[list[str] | None, typer.Argument(help="Ids of cases or payments. Or use filters.")] = None
    everything: Annotated[bool, Option("--all", help="Every open case.")] = False
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False
    operator: As = None


def _command(name: str) -> Callable[[Callable[..., None]], None]:
    """Registers a command whose first parameter is a dataclass. Each of its fields becomes an option."""

    def register(function: Callable[..., None]) -> None:
        first, *own = inspect.signature(function).parameters.values()
        shared = inspect.signature(first.annotation).parameters

        def command(**given: Any) -> None:
            function(first.annotation(**{name: given.pop(name) for name in shared}), **given)

        command.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        app.command(name, help=function.__doc__)(command)

    return register


@_command("list")
def list_(
    wanted: FilterOptions,
    closed: Annotated[bool, Option("--closed", help="List closed cases instead.")] = False,
    limit: Annotated[int, Option(min=1, help="The largest number of cases to list.")] = 100,
) -> None:
    """List open cases, oldest first."""
    query = wanted.query() | {"status": "closed" if closed else "open"}
    with Target(wanted.folder).recovery() as recovery:
        cases = list(islice(recovery.items("/api/Cases", under="items", **query), limit))
        total = sum(tally["count"] for tally in recovery.get("/api/CaseTallies", **query)["items"])
    print_table(cases, views.COLUMNS, as_json=wanted.as_json, right=["Amount"], empty="No such cases.")
    if total > len(cases):
        note(f"These are the oldest {len(cases):,} of {total:,}. Filter, or raise --limit.")


@app.command()
def show(
    id: Annotated[str, typer.Argument(help="A case's id, or a payment's for its latest case.")],
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Show a case with its payment's history."""
    with Target(folder).recovery() as recovery:
        case = _find(recovery, id)
    (print_json if as_json else views.print_case)(case)


@_command("assign")
def assign(
    options: ActionOptions,
    assignee: Annotated[str | None, Option(help="The new owner; by default you.")] = None,
    nobody: Annotated[bool, Option("--nobody", help="Leave them with no owner.")] = False,
) -> None:
    """Give cases an owner."""
    if nobody and assignee is not None:
        raise Fatal("Choose one of --assignee and --nobody.")
    body = {"owner": assignee} if nobody or assignee is not None else {}
    _act(options, "assign", f"Make {'nobody' if nobody else assignee or 'yourself'} the owner of", body)


@_command("recheck")
def recheck(options: ActionOptions) -> None:
    """Ask the provider again. Nothing is paid."""
    _act(options, "recheck", "Ask the provider again about", {})


@_command("decide")
def decide(
    options: ActionOptions,
    outcome: Annotated[
        VerdictOption, Option(case_sensitive=False, help="Use resend only if no attempt moved money.")
    ],
    evidence: Annotated[str, Option(help="What you checked, and what it showed.")],
    receipt: Annotated[str | None, Option(help="The provider's receipt, for one case.")] = None,
) -> None:
    """Propose what became of payments, for a second operator to approve."""
    body = {"outcome": outcome, "evidence": evidence} | ({"receipt": receipt} if receipt else {})
    _act(options, "decision", f"Decide '{outcome}' for", body)


@_command("approve")
def approve(options: ActionOptions) -> None:
    """Approve another operator's decisions, which then take effect."""
    _act(options, "approve", "Approve the decision on", {})


@_command("reject")
def reject(
    options: ActionOptions, why: Annotated[str | None, Option(help="The reason, kept with each case.")] = None
) -> None:
    """Reject proposed decisions, including your own. The cases stay open."""
    _act(options, "reject", "Reject the decision on", {"reason": why})


def _act(options: ActionOptions, action: str, doing: str, body: dict[str, Any]) -> None:
    on_decisions = action in ("approve", "reject")
    with recovery_as(options.folder, options.operator) as recovery:
        cases = _select_cases(recovery, options, on_decisions)
        if "receipt" in body and len(cases) != 1:
            raise Fatal("A receipt belongs to one payment. Name one case, or leave --receipt out.")
        if cases:
            note(f"{doing} {views.count_and_total(cases)}.")
            _preview(cases, on_decisions)
            if not (options.yes or answered("Go ahead? [y/N]", "y", "yes")):
                raise Fatal("Nothing was changed. Answer y, or add --yes.")
        refused = _send(recovery, action, cases, body)
    done = len(cases) - len(refused)
    if options.as_json:
        print_json({"done": done, "refused": refused})
    else:
        say(f"Done for {done:,} of {views.count(len(cases))}." if cases else "No open case matches.")
        for one in refused[:_LINES_SHOWN]:
            say(f"{one['caseId']}: {one['detail']}{_ADVICE.get(one['code'], '')}")
        if len(refused) > _LINES_SHOWN:
            say(f"And {len(refused) - _LINES_SHOWN:,} more, which --json lists.")
        if done and action == "decision":
            note("A decision takes effect once approved: see `payonce cases list --awaiting-approval`.")
    if refused:
        raise typer.Exit(1)


def _select_cases(recovery: "Client", options: ActionOptions, on_decisions: bool) -> list[Row]:
    query = options.query()
    if bool(options.ids) == bool(query or options.everything):
        raise Fatal("Choose cases in one way: by their ids, or by a filter such as --reason or --all.")
    if options.ids:
        return list({case["caseId"]: case for case in (_find(recovery, id) for id in options.ids)}.values())
    if on_decisions:
        query["awaitingApproval"] = True
    return list(recovery.items("/api/Cases", under="items", status="open", **query))


def _find(recovery: "Client", id: str) -> Row:
    from payonce.client.http import Refused, path

    try:
        return dict(recovery.get(path("/api/Cases/{}", id)))
    except Refused as refused:
        if refused.status == 422:
            raise Fatal(f"{id} is not an id. Copy one from `payonce cases list`.") from None
        if refused.code != "case_not_found":
            raise
    if cases := list(recovery.items("/api/Cases", paymentId=id)):
        return dict(recovery.get(path("/api/Cases/{}", cases[-1]["caseId"])))
    raise Fatal(f"No case has the id {id}, and no payment with a case. See `payonce cases list`.")


def _preview(cases: list[Row], on_decisions: bool) -> None:
    """Prints each group of similar cases. It leaves none out, because an approver must see every decision."""

    def describe(case: Row) -> str:
        if on_decisions and case.get("proposal"):
            return f"{views.decision(case)}: {case['proposal']['evidence']}"
        return f"{case['provider']} {case['kind']}, {case['reason']}"

    for description, cases_alike in Counter(map(describe, cases)).most_common():
        note(f"  {cases_alike:>5,}  {description}")


def _send(recovery: "Client", action: str, cases: list[Row], body: dict[str, Any]) -> list[Row]:
    """Sends the action, and returns the cases that refused it."""
    from payonce.client.http import path

    if "receipt" in body:
        [case] = cases
        recovery.post(path("/api/Cases/{}/decision", case["caseId"]), body | {"version": case["version"]})
        return []
    refused = []
    for chunk in in_chunks(cases, _CASES_PER_REQUEST):
        seen = {case["caseId"]: case["version"] for case in chunk}
        refused += recovery.post("/api/CaseActions", body | {"action": action, "cases": seen})["refused"]
    return refused
