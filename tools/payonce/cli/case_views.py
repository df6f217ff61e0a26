"""How cases look in a terminal."""

from collections.abc import Sequence

from payonce.cli.output import Columns, Row, print_record, print_table, say, to_the_second


def _amount(case: Row) -> str:
    from payonce.schemas.money import format_minor

    return format_minor(case["amountMinor"], case["currency"])


def _joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def decision(case: Row) -> str | None:
    if not (proposal := case.get("proposal")):
        return None
    approval = f"approved by {proposal['approvedBy']}" if proposal.get("approvedBy") else "awaiting approval"
    receipt = proposal.get("receipt") and f"receipt {proposal['receipt']}"
    return _joined(proposal["outcome"], receipt, f"by {proposal['proposedBy']}", approval)


def count_and_total(cases: Sequence[Row]) -> str:
    from payonce.schemas.money import format_totals

    amounts = " and ".join(format_totals((case["amountMinor"], case["currency"]) for case in cases))
    return f"{count(len(cases))}, {amounts}"


def count(cases: int) -> str:
    return "1 case" if cases == 1 else f"{cases:,} cases"


COLUMNS: Columns = {
    "Case": "caseId",
    "Opened (UTC)": lambda case: to_the_second(case["openedAt"]),
    "Status": "status",
    "Reason": "reason",
    "Connector": "provider",
    "Kind": "kind",
    "Amount": _amount,
    "Owner": "owner",
    "Decision": decision,
}

_FIELDS: Columns = {
    **COLUMNS,
    "Evidence": lambda case: (case.get("proposal") or {}).get("evidence"),
    "Payment": lambda case: f"{case['paymentId']} ({case['paymentStatus']})",
    "Wallet": lambda case: f"{case['merchantId']}/{case['walletId']}",
    "Counterparty": lambda case: _joined(case["counterparty"].get("name"), case["counterparty"]["account"]),
    "Reference": "providerReference",
    "Receipt": "receipt",
    "Warning": lambda case: (
        case.get("unansweredClaim")
        and f"The copy that made claim {case['unansweredClaim']} never replied. If frozen, it may yet send."
    ),
    "May be decided": lambda case: _joined(*case["outcomes"]) if case["status"] == "open" else None,
}


def print_case(case: Row) -> None:
    print_record(case, _FIELDS)
    steps = [
        (step["at"], step["event"], _joined(*map(step.get, ("outcome", "reason", "providerCode", "detail"))))
        for step in case["history"]
    ]
    actions = [
        (one["at"], one["type"], _joined(one.get("actor"), one.get("detail"))) for one in case["actions"]
    ]
    say()
    print_table(
        [
            {"at": to_the_second(at), "event": event, "detail": detail}
            for at, event, detail in sorted(steps + actions, key=lambda line: line[0])
        ],
        {"Time (UTC)": "at", "Event": "event", "Detail": "detail"},
    )
