"""M-Pesa end to end, and how the work divides over copies and partitions: `python -m bench.flows`."""

import argparse

from bench.rig import Rig, Run, collection, open_rig, requests


def collections_by_http(rig: Rig, count: int) -> Run:
    wallet = rig.new_wallet("KES")
    bodies = [collection(wallet, number) for number in range(count)]
    return rig.timed(wallet, "KES", count, lambda: rig.post_all("/api/Payments", bodies, 100))


def collections_by_topic(rig: Rig, count: int) -> Run:
    wallet = rig.new_wallet("KES")
    records = list(requests(wallet, count, "KES", "collection"))
    return rig.timed(wallet, "KES", count, lambda: rig.produce("payment-requested", records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["mpesa", "copies"])
    parser.add_argument("--payments", type=int, default=20_000)
    options = parser.parse_args()
    count = options.payments
    if options.part != "copies":
        with open_rig() as rig:
            print("Bank payouts:", rig.payouts(count), flush=True)
            print("B2C payouts:", rig.payouts(count, "KES"), flush=True)
            print("Collections from the topic:", collections_by_topic(rig, count), flush=True)
            print("Collections, a request each:", collections_by_http(rig, count), flush=True)
    if options.part != "mpesa":
        for copies, partitions in ((1, 1), (2, 4), (3, 12)):
            environment = {"PAYONCE_KAFKA__PARTITIONS": str(partitions)}
            with open_rig(environment, copies={"processor": copies, "ledger": copies}) as rig:
                print(
                    f"{copies} of processor and ledger, {partitions} partitions:",
                    rig.payouts(count),
                    flush=True,
                )


if __name__ == "__main__":
    main()
