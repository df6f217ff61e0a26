"""What a stack shows to its users, and how two such views differ."""

import psycopg

CURRENCIES = ("USD", "KES")


def read_view(stack, wallets):
    """Everything that the APIs show about these wallets, and their journals with the hashes."""
    merchant, ledger = stack.merchant, stack.ledger
    listed = [one for wallet in wallets for one in merchant.items("/api/Payments", walletId=wallet)]
    ids = [payment["paymentId"] for payment in listed]
    cases = stack.operator.items("/api/Cases")
    view = {
        "payments": {one: merchant.read(f"/api/Payments/{one}") for one in ids},
        "batches": {
            batch: merchant.read(f"/api/PaymentBatches/{batch}")
            for batch in {payment["batchId"] for payment in listed} - {None}
        },
        "cases": {
            case["caseId"]: stack.operator.read(f"/api/Cases/{case['caseId']}")
            for case in cases
            if case["paymentId"] in ids
        },
        "wallets": {},
        "holds": {},
    }
    for wallet in wallets:
        for currency in CURRENCIES:
            path, owner = f"/api/Wallets/{wallet}", {"merchantId": "demo", "currency": currency}
            view["wallets"][f"{wallet} {currency}"] = {
                "for the merchant": merchant.read(path, currency=currency),
                "for operators": ledger.read(path, **owner),
                "statement": ledger.items(f"{path}/entries", **owner),
                "journals": _journals(stack, wallet, currency),
            }
    for path in ("/api/Holds", "/api/Reserves"):
        for released in (False, True):
            view["holds"][f"{path} released={released}"] = ledger.items(path, released=released)
    return view


def _journals(stack, wallet, currency):
    """No API shows the hashes, so this reads the view that docs/ledger.md describes."""
    query = """select to_jsonb(journal) from ledger.journal_chain journal
               where merchant_id = 'demo' and wallet_id = %s and currency = %s order by sequence"""
    with psycopg.connect(stack.facts["databaseUrl"]) as connection:
        return [journal for (journal,) in connection.execute(query, [wallet, currency])]


def read_directory(stack):
    """Needs today's code."""
    with psycopg.connect(stack.facts["databaseUrl"]) as connection:
        audit = connection.execute("select * from directory.audit order by at, entry_id").fetchall()
    return {"audit": audit} | {
        role: stack.run_json(role, "list")["items"] for role in ("merchants", "operators")
    }


def read_webhooks(stack):
    endpoints = stack.merchant.items("/api/WebhookEndpoints")
    path = f"/api/WebhookEndpoints/{endpoints[0]['endpointId']}/deliveries"
    return {
        "endpoints": endpoints,
        "deliveries": {delivery["deliveryId"]: delivery for delivery in stack.merchant.items(path)},
    }


def differences(before, after, *, ignoring=(), path=""):
    """Describes each value of `before` that is missing or changed in `after`. New fields are allowed.

    `ignoring` names the ends of paths that may differ, such as "conflicts.at".
    """
    if path.endswith(tuple(f".{name}" for name in ignoring)):
        return []
    if isinstance(before, dict) and isinstance(after, dict):
        pairs = [(f"{path}.{name}", value, after.get(name, "<missing>")) for name, value in before.items()]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        pairs = [(path, old, new) for old, new in zip(before, after, strict=True)]
    else:
        return [] if before == after else [f"{path}: was {before!r}, is {after!r}"]
    return [
        found for where, old, new in pairs for found in differences(old, new, ignoring=ignoring, path=where)
    ]


def assert_same(before, after, *, ignoring=()):
    """For two mappings from ids to things. Both must have the same ids."""
    __tracebackhide__ = True
    assert before, "There is nothing to compare."
    found = differences(before, after, ignoring=ignoring)
    found += [f"{name} is new: {after[name]!r}" for name in after.keys() - before.keys()]
    assert not found, "\n".join(line[:600] for line in found)


def reconcile(stack):
    """The kind and payment of each difference that `payonce reconcile` finds at both providers."""
    statement = stack.folder / "statement.csv"
    statement.write_bytes(stack.simulator.get("/statement").raise_for_status().content)
    report = stack.run_json("reconcile", "--statement", statement, exit_codes=(0, 1))
    assert {one["provider"] for one in report["providers"] if one["compared"]} >= {"increase", "mpesa"}
    return {(difference["kind"], difference.get("paymentId")) for difference in report["differences"]}
