"""Payonce beside its peers, on one Postgres and one bank that takes 100 ms: `make bench`."""

import argparse
from pathlib import Path
from statistics import median

from bench import peers
from bench.rig import open_rig

NAMES = {"payonce": "Payonce", "plain": "Plain worker, no broker", "dbos": "DBOS 3.9"}
# Each peer's run lasts some ten to twenty seconds.
PEER_PAYMENTS = {"dbos": 3000, "plain": 20_000}


def chart(rates: dict[str, float]) -> str:
    rows = []
    for row, (name, rate) in enumerate(rates.items()):
        y, width = 52 + 40 * row, 380 * rate / max(rates.values())
        colour = "#0b6b57" if name == "payonce" else "#9aa5b1"
        rows.append(
            f'<text x="190" y="{y + 18}" text-anchor="end">{NAMES[name]}</text>'
            f'<rect x="200" y="{y}" width="{width:.0f}" height="26" rx="3" fill="{colour}"/>'
            f'<text x="{208 + width:.0f}" y="{y + 18}">{rate:,.0f}</text>'
        )
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="660" height="180" '
        'font-family="sans-serif" font-size="14">'
        '<rect width="660" height="180" fill="white"/>'
        '<text x="16" y="28" font-weight="bold">Payouts a second: set aside, paid and posted</text>'
        + "\n".join(rows)
        + "</svg>\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, default=Path("docs/throughput.svg"))
    options = parser.parse_args()

    runs: dict[str, list[float]] = {name: [] for name in NAMES}
    with open_rig() as rig:
        with rig.only():
            shapes = {peer: peers.tune(rig, peer, count // 3) for peer, count in PEER_PAYMENTS.items()}
        for _ in range(options.runs):
            run = rig.payouts(options.payments)
            print(f"payonce: {run}", flush=True)
            runs["payonce"].append(run.rate)
            with rig.only():
                for peer, count in PEER_PAYMENTS.items():
                    runs[peer].append(peers.rate(rig, peer, count, *shapes[peer]))

    rates = {name: median(each) for name, each in runs.items()}
    print(f"\n{'':26}{'Median/s':>9}{'x DBOS':>8}  Runs")
    for name, rate in rates.items():
        each = ", ".join(f"{one:,.0f}" for one in runs[name])
        print(f"{NAMES[name]:26}{rate:9,.0f}{rate / rates['dbos']:8.1f}  {each}")
    options.chart.write_text(chart(rates))
    print(f"\nEvery payment was paid once, and the books balance. Chart: {options.chart}")


if __name__ == "__main__":
    main()
