"""Single payments behind another merchant's bulk work, at 5 calls a second: `python -m bench.fairness`."""

import argparse
import time
from datetime import datetime
from statistics import median

from bench.rig import Rig, account, batches, collection, open_rig, require, wait_until
from payonce.client.http import Client
from payonce.local import seed

SHOP, TILL = "shop", "till"
LONGEST_SECONDS = 3


def order(kind: str, number: int) -> dict:
    party = {"account": account("KES", 9_000_100 + number)}
    return {"kind": kind, "walletId": TILL, "amount": 50, "currency": "KES", "counterparty": party}


def paid_collection(shop: Client, number: int) -> str:
    accepted = shop.post("/api/Payments", order("collection", number))
    payment = shop.get(f"/api/Payments/{accepted['paymentId']}", wait=30)
    require(payment["status"] == "succeeded", f"a collection to refund is {payment['status']}")
    return payment["paymentId"]


def seconds_to_go_out(rig: Rig, shop: Client, to_refund: str, number: int) -> dict[str, float]:
    """Sends all three at once. Each time runs from the shop's request until the provider has the call."""
    requests = {
        "payout": ("/api/Payments", order("payout", number)),
        "refund": (f"/api/Payments/{to_refund}/refund", None),
        "prompt": ("/api/Payments", order("collection", number)),
    }
    sent = {name: (time.time(), shop.post(*request)["paymentId"]) for name, request in requests.items()}
    waits = {}
    for name, (asked_at, payment_id) in sent.items():
        wait_until(lambda payment_id=payment_id: rig.simulator.calls(payment_id, "submit"), seconds=60)
        arrived = rig.simulator.calls(payment_id, "submit")[0]["at"]
        waits[name] = datetime.fromisoformat(arrived).timestamp() - asked_at
    return waits


def measure(behind: str, count: int, rounds: int) -> float:
    with open_rig({"PAYONCE_MPESA__REQUESTS_PER_SECOND": "5"}) as rig:
        shop = Client(rig.stack.ingest_url, seed.issue_key(rig.stack.database_url, "ingest", SHOP))
        seed.fund_wallet(rig.ledger, SHOP, TILL, "KES", 100_000)
        to_refund = [paid_collection(shop, number) for number in range(rounds)]
        wallet = rig.new_wallet("KES")
        if behind == "payouts":
            rig.post_all("/api/PaymentBatches", batches(wallet, count, "KES"), 8)
        else:
            rig.post_all("/api/Payments", [collection(wallet, number) for number in range(count)], 100)
        # The first round starts at once, while the bulk work is still on the topics.
        waits = [seconds_to_go_out(rig, shop, one, number) for number, one in enumerate(to_refund)]

        record = rig.simulator.summary()
        require(not record["movedTwice"], "a payment moved twice")
        require(record["movements"] < count / 2, "the other merchant's queue did not last")
    for name in waits[0]:
        each = [one[name] for one in waits]
        print(f"A {name} behind {count:,} {behind}: median {median(each):.1f} s, slowest {max(each):.1f} s")
    return max(seconds for one in waits for seconds in one.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payouts", type=int, default=5000)
    parser.add_argument("--prompts", type=int, default=1500)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    slowest = max(
        measure("payouts", options.payouts, options.rounds),
        measure("prompts", options.prompts, options.rounds),
    )
    if slowest > LONGEST_SECONDS:
        raise SystemExit(f"A single payment waited for more than {LONGEST_SECONDS} s.")


if __name__ == "__main__":
    main()
