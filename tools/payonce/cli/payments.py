"""`payonce status` and `payonce cancel`."""

import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from payonce.cli.output import Columns, Json, Row, print_json, print_record, print_table, say, to_the_second
from payonce.cli.target import Dir, Target, stack_folder
from payonce.local.processes import PROCESSES
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.client.http import Client

_ROUTES = {"payment": "/api/Payments", "batch": "/api/PaymentBatches"}
_MOST_LISTED = 20


def status(
    id: Annotated[uuid.UUID | None, typer.Argument(help="A payment's or a batch's id.")] = None,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Show whether each service is ready, or one payment, or a batch's progress."""
    target = Target(folder)
    if id is None:
        _show_services(_service_urls(stack_folder(folder) if target.is_local else None), as_json)
        return
    with target.ingest() as ingest:
        what, found = _find(ingest, id, "If it was sent a moment ago, ask again.")
    if as_json:
        print_json(found)
    else:
        {"payment": _show_payment, "batch": _show_batch, "refusal": _show_refusal}[what](found)
    if what == "refusal":
        raise typer.Exit(2)  # the same status as for any other id that is not a payment's


def cancel(
    id: Annotated[uuid.UUID, typer.Argument(help="A payment's or a batch's id.")],
    payment: Annotated[
        bool, typer.Option("--payment", help="It is a payment, even if none has arrived.")
    ] = False,
    batch: Annotated[bool, typer.Option("--batch", help="It is a batch, even if none has arrived.")] = False,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Stop a payment or a batch. Only what is unsent can be stopped."""
    if payment and batch:
        raise Fatal("Choose one of --payment and --batch.")
    with Target(folder).ingest() as ingest:
        what, found = "batch" if batch else "payment", dict[str, Any]()
        if not (payment or batch):
            what, found = _find(ingest, id, "To cancel one that is on its way, add --payment or --batch.")
            if what == "refusal":
                raise Fatal("Nothing to stop: the request for this payment was refused.")
        answer = ingest.post(f"{_ROUTES[what]}/{id}/cancel")
    if as_json:
        print_json(answer)
    elif found.get("status") in ("succeeded", "failed", "cancelled"):
        say(f"Nothing to stop: this payment's status is already {found['status']}.")
    else:
        say(f"Asked to cancel {what} {id}. Whatever was already sent goes on.")
        say(f"See the result with `payonce status {id}`.")


def _find(ingest: "Client", id: uuid.UUID, advice: str) -> tuple[str, dict[str, Any]]:
    from payonce.client.http import Refused

    # For a batch, list only the payments that someone must act on.
    queries: dict[str, dict[str, Any]] = {
        "payment": {},
        "batch": {"status": ["failed", "escalated"], "limit": _MOST_LISTED},
    }
    for what, query in queries.items():
        try:
            return what, ingest.get(f"{_ROUTES[what]}/{id}", **query)
        except Refused as refusal:
            if letters := refusal.problem.get("deadLetters"):
                return "refusal", {"paymentId": str(id), "deadLetters": letters}
            if refusal.code != f"{what}_not_found":
                raise
    raise Fatal(f"This merchant has no payment or batch {id}. {advice}")


def _service_urls(local_stack: Path | None) -> dict[str, str]:
    from payonce.local.folder import HOST, Folder

    urls = {}
    for name in PROCESSES:
        if url := os.environ.get(f"PAYONCE_{name.upper()}_URL"):
            urls[name] = url
        elif local_stack and (port := Folder(local_stack).recall("ports", name)):
            urls[name] = f"http://{HOST}:{port}"
    if not urls:
        raise Fatal(
            "No stack is running here. Start one with `payonce up`, "
            "or name a deployment's services in PAYONCE_INGEST_URL, PAYONCE_PROCESSOR_URL and so on."
        )
    return urls


def _show_services(urls: dict[str, str], as_json: bool) -> None:
    rows: list[Row] = []
    for name, url in urls.items():
        waiting_for, warnings = _ask_readiness(url)
        state = {"ready": not waiting_for, "waitingFor": waiting_for, "warnings": warnings}
        rows.append({"service": name, "url": url} | state)
    columns: Columns = {
        "Service": "service",
        "State": lambda row: "not ready" if not row["ready"] else "warning" if row["warnings"] else "ready",
        "URL": "url",
        "Waiting for": lambda row: ", ".join(row["waitingFor"]),
    }
    print_table(rows, columns, as_json=as_json)
    for row in () if as_json else rows:
        for warning in row["warnings"]:
            say(f"{row['service']}: {warning}")
    if any(row["warnings"] or not row["ready"] for row in rows):
        raise typer.Exit(1)


def _ask_readiness(url: str) -> tuple[list[str], list[str]]:
    """Returns the readiness checks that the process fails, and its warnings."""
    import httpx

    from payonce.client.http import is_loopback

    try:
        response = httpx.get(f"{url.rstrip('/')}/readyz", timeout=3, trust_env=not is_loopback(url))
        checks = dict(response.json())
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError):
        return ["an answer"], []
    failing = [check for check, passed in checks.items() if passed is False]
    if not (response.is_success or failing):
        failing = [f"an answer other than {response.status_code}"]
    return failing, list(checks.get("warnings", ()))


def _show_payment(payment: Row) -> None:
    fields: Columns = {
        "Payment": "paymentId",
        "Status": "status",
        "Reason": "reason",
        "Kind": "kind",
        "Amount": _amount,
        "Wallet": "walletId",
        "Name": lambda row: row["counterparty"]["name"],
        "Account": lambda row: row["counterparty"]["account"],
        "Description": "description",
        "Reference": "reference",
        "Batch": "batchId",
        "Settlement date": "settlementDate",
        "Refund of": "refundOf",
        "Connector": "connector",
        "Provider's reference": "providerReference",
        "Receipt": "receipt",
    }
    print_record(payment, fields)
    say()
    steps: Columns = {
        "Time (UTC)": lambda step: to_the_second(step["at"]),
        "Event": "event",
        "Attempt": lambda step: step["attempt"] or None,
        "Outcome": "outcome",
        "Status": "status",
        "Reason": "reason",
    }
    print_table(payment["history"], steps, right=["Attempt"])
    _show_conflicts(payment["conflicts"], len(payment["conflicts"]))


def _show_refusal(refusal: Row) -> None:
    say(f"The request for payment {refusal['paymentId']} was refused, and paid nothing.")
    say()
    columns: Columns = {
        "Time (UTC)": lambda letter: to_the_second(letter["at"]),
        "Origin": "origin",
        "Code": "code",
        "Cause": "cause",
    }
    print_table(refusal["deadLetters"], columns)
    say()
    say(
        "Send a corrected request, or have this one judged again with `payonce dead-letters --resend ORIGIN`."
    )


def _show_batch(batch: Row) -> None:
    from payonce.schemas.money import format_minor

    counts = batch["counts"]
    finished = sum(counts.get(name, 0) for name in ("succeeded", "failed", "cancelled"))
    say(f"Batch {batch['batchId']}: {finished:,} of {sum(counts.values()):,} payments finished")
    say(", ".join(f"{count:,} {name}" for name, count in counts.items()))
    say()
    headings = {
        name: f"{name.lower()}Minor" for name in ("Amount", "Succeeded", "Failed", "Cancelled", "Unresolved")
    }
    totals = [
        {heading: format_minor(total[field], currency) for heading, field in headings.items()}
        for currency, total in batch["totals"].items()
    ]
    print_table(totals, {heading: heading for heading in headings}, right=headings)
    if batch["payments"]:
        say()
        say(f"Failed or escalated{f' (the first {_MOST_LISTED})' if batch['nextCursor'] else ''}:")
        columns: Columns = {
            "Payment": "paymentId",
            "Payee": lambda row: row["counterparty"]["name"] or row["counterparty"]["account"],
            "Amount": _amount,
            "Status": "status",
            "Reason": "reason",
        }
        print_table(batch["payments"], columns, right=["Amount"])
    _show_conflicts(batch["conflicts"], batch["conflictCount"])


def _show_conflicts(conflicts: list[Row], count: int) -> None:
    if conflicts:
        say()
        say(f"Requests refused because their id was already used: {count:,}")
        columns: Columns = {
            "Payment": "paymentId",
            "Differs in": lambda row: ", ".join(row["fields"]) or "merchant",
        }
        print_table(conflicts[:_MOST_LISTED], columns)


def _amount(payment: Row) -> str:
    from payonce.schemas.money import format_minor

    return (
        format_minor(payment["amountMinor"], payment["currency"])
        if payment["amount"]
        else payment["currency"]
    )
