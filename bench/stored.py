"""The rate, the reads and reconciliation as the store grows: `python -m bench.stored`."""

import argparse
import time
from statistics import median

from bench import console, reconcile
from bench.history import fill
from bench.rig import Rig, open_rig


def read_times(rig: Rig) -> dict[str, float]:
    """Median milliseconds of each merchant read, on the newest payment and the largest wallet."""
    newest = rig.ingest.get("/api/Payments", limit=1)["items"][0]
    wallets = [one["walletId"] for one in rig.ledger.items("/api/Wallets")]
    largest = max(wallet for wallet in wallets if wallet.startswith("history"))
    reads = {
        "a payment": (f"/api/Payments/{newest['paymentId']}", {}),
        "a batch": (f"/api/PaymentBatches/{newest['batchId']}", {}),
        "payments": ("/api/Payments", {}),
        "failed payments": ("/api/Payments", {"status": "failed"}),
        "by reference": ("/api/Payments", {"reference": "none"}),
        "a wallet": (f"/api/Wallets/{largest}", {"currency": "USD"}),
        "at a past moment": (f"/api/Wallets/{largest}", {"currency": "USD", "at": newest["createdAt"]}),
        "its entries": (f"/api/Wallets/{largest}/entries", {"currency": "USD"}),
    }

    def once(path: str, query: dict[str, str]) -> float:
        started = time.perf_counter()
        rig.ingest.get(path, **query)
        return 1000 * (time.perf_counter() - started)

    return {name: median(once(*read) for _ in range(7)) for name, read in reads.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=1_000_000)
    parser.add_argument("--payments", type=int, default=50_000)
    options = parser.parse_args()
    with open_rig() as rig:
        print("Fresh:", rig.payouts(options.payments), flush=True)
        stored = options.payments
        for size in (options.stored // 10, options.stored):
            fill(rig.stack, size - stored)
            stored = size
            print("Reconciliation:", reconcile.measure(rig.stack, size), flush=True)
        print(f"With {stored:,} stored:", rig.payouts(options.payments), flush=True)
        print("Reads, ms:", {name: round(ms) for name, ms in read_times(rig).items()})
        print("Pages, ms:", {name: round(ms) for name, (ms, _) in console.time_pages(rig.stack).items()})


if __name__ == "__main__":
    main()
