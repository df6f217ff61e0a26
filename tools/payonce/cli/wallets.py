"""`payonce wallets`, which calls the ledger's operator API."""

import sys
import uuid
from collections.abc import Callable
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

import typer

from payonce.cli.output import Columns, Json, Row, note, print_json, print_record, print_table, say
from payonce.cli.target import Dir, Target
from payonce.runtime.errors import Fatal

app = typer.Typer(help="Open, fund, inspect and close wallets.", no_args_is_help=True)

Merchant = Annotated[str, typer.Argument(help="The merchant's id.")]
WalletId = Annotated[str, typer.Argument(help="The wallet's id.")]
Currency = Annotated[str, typer.Argument(help="The currency's three-letter code.")]
Amount = Annotated[str, typer.Argument(help="In major units, such as 125.50.")]
Description = Annotated[str, typer.Option(help="Shown on the merchant's statement.")]
OfMerchant = Annotated[str | None, typer.Option("--merchant", help="Only this merchant's.")]
At = Annotated[str | None, typer.Option(help="A past moment, such as 2026-08-31T23:59:59Z.")]
Key = Annotated[
    str | None,
    typer.Option(help="Names this write, so that running it again books nothing. By default, a new one."),
]


class Direction(StrEnum):
    CREDIT = "credit"
    DEBIT = "debit"


def _money(field: str) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        from payonce.schemas.money import format_figure

        return format_figure(row[field], row["currency"])

    return cell


def _figures(*names: str) -> Columns:
    return {name.capitalize(): _money(f"{name}Minor") for name in names}


_NAMES = {"Merchant": "merchantId", "Wallet": "walletId", "Currency": "currency"}
_BALANCES = _figures("posted", "pending", "held", "reserved", "available", "owed")
_WALLET = {**_NAMES, "Pool": "pool", "Status": "status", **_BALANCES}


def _wallet(merchant: str, wallet: str, currency: str) -> dict[str, str]:
    return {"merchantId": merchant, "walletId": wallet, "currency": currency.upper()}


def _post(folder: Dir, route: str, body: Row, key: str | None) -> Any:
    if key is not None and not (key.isascii() and key.isprintable() and key and key == key.strip()):
        raise typer.BadParameter("use ASCII letters, digits and punctuation", param_hint="--key")
    with Target(folder).ledger() as ledger:
        if key is None:
            # We print the key before sending, so that the user has it even if this command is killed.
            key = str(uuid.uuid4())
            note(f"To repeat this safely, add --key {key}")
        return ledger.post(route, body, idempotency_key=key)


def _print_journal(journal: Row, as_json: bool) -> None:
    from payonce.schemas.money import format_minor

    if as_json:
        print_json(journal)
        return
    currency, balances = journal["currency"], journal["balances"]
    kind, amount = journal["kind"].replace("_", " "), format_minor(journal["amountMinor"], currency)
    say(f"Booked: {kind}, {amount}, id {journal['journalId']}")
    say(f"Available after it: {format_minor(balances['available'], currency)}")
    if balances["owed"]:
        say(f"Still owed: {format_minor(-balances['owed'], currency)}")


@app.command("list")
def list_wallets(merchant: OfMerchant = None, folder: Dir = None, as_json: Json = False) -> None:
    """List wallets with their balances."""
    with Target(folder).ledger() as ledger:
        wallets = ledger.items("/api/Wallets", merchantId=merchant)
        print_table(wallets, _WALLET, as_json=as_json, right=_BALANCES, empty="No wallets.")


@app.command()
def show(
    merchant: Merchant,
    wallet: WalletId,
    currency: Currency,
    at: At = None,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Show a wallet's balances, now or at a past moment."""
    from payonce.client.http import path

    with Target(folder).ledger() as ledger:
        found = ledger.get(
            path("/api/Wallets/{}", wallet), merchantId=merchant, currency=currency.upper(), at=at
        )
    print_record(found, _WALLET, as_json=as_json)


def _require_connector_in(target: Target, pool: str) -> None:
    """A wallet in a mistyped pool could never pay or collect, and its pool cannot be corrected."""
    try:
        with target.recovery() as recovery:
            pools = sorted({connector["pool"] for connector in recovery.items("/api/Providers")})
    except Fatal as error:
        note(f"Warning: could not check that a connector is in the pool {pool}. {error}")
        return
    if pool not in pools:
        raise Fatal(
            f"No connector is in the pool {pool}. The pools are: {', '.join(pools) or 'none'}. "
            "A wallet's pool never changes. If you will add the connector later, add --new-pool."
        )


@app.command("open")
def open_wallet(
    merchant: Merchant,
    wallet: WalletId,
    currency: Currency,
    pool: Annotated[
        str | None, typer.Option(help="The wallet's pool, which never changes. By default, main.")
    ] = None,
    new_pool: Annotated[
        bool, typer.Option("--new-pool", help="Use --pool even if no connector is in that pool yet.")
    ] = False,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Open an empty wallet, or reopen a closed one. One that is open already is left as it is."""
    body = _wallet(merchant, wallet, currency) | ({} if pool is None else {"pool": pool})
    target = Target(folder)
    with target.ledger() as ledger:
        if pool and not new_pool:
            _require_connector_in(target, pool)
        is_first = not ledger.get("/api/Wallets", merchantId=merchant, limit=1)["items"]
        opened = ledger.post("/api/Wallets", body)
    if is_first:
        note(f"This is the first wallet of the merchant {merchant}. If that name is wrong, close the wallet.")
    print_record(opened, _WALLET, as_json=as_json)


@app.command("close")
def close_wallet(
    merchant: Merchant, wallet: WalletId, currency: Currency, folder: Dir = None, as_json: Json = False
) -> None:
    """Close a wallet that is empty and has no unresolved payment. Its statement is kept."""
    from payonce.client.http import path

    with Target(folder).ledger() as ledger:
        closed = ledger.post(
            path("/api/Wallets/{}/close", wallet), {"merchantId": merchant, "currency": currency.upper()}
        )
    print_record(closed, _WALLET, as_json=as_json)


def _add_booking_command(name: str, route: str, summary: str) -> None:
    @app.command(name, help=summary)
    def move(
        merchant: Merchant,
        wallet: WalletId,
        currency: Currency,
        amount: Amount,
        description: Description = "",
        key: Key = None,
        folder: Dir = None,
        as_json: Json = False,
    ) -> None:
        body = _wallet(merchant, wallet, currency) | {"amount": amount, "description": description}
        _print_journal(_post(folder, route, body, key), as_json)


def _add_hold_commands(name: str, route: str, summary: str) -> None:
    _add_booking_command(name, route, summary)

    @app.command(f"{name}s", help=f"List the {name}s that have not been released.")
    def list_unreleased(merchant: OfMerchant = None, folder: Dir = None, as_json: Json = False) -> None:
        placed = {"Placed": "placedAt", "By": "placedBy", "Description": "description"}
        columns = {"Id": "id", **_NAMES, **_figures("amount"), **placed}
        with Target(folder).ledger() as ledger:
            print_table(ledger.items(route, merchantId=merchant), columns, as_json=as_json, right=["Amount"])

    @app.command(f"release-{name}", help=f"Release all of a {name}. Doing so again changes nothing.")
    def release(id: uuid.UUID, folder: Dir = None, as_json: Json = False) -> None:
        with Target(folder).ledger() as ledger:
            _print_journal(ledger.post(f"{route}/{id}/release"), as_json)


_add_booking_command("deposit", "/api/Deposits", "Book money that a merchant has paid in.")
_add_hold_commands("hold", "/api/Holds", "Freeze some of a wallet's funds.")
_add_hold_commands("reserve", "/api/Reserves", "Keep a minimum balance in a wallet.")


@app.command()
def adjust(
    merchant: Merchant,
    wallet: WalletId,
    currency: Currency,
    direction: Direction,
    amount: Amount,
    description: Description,
    key: Key = None,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Correct a wallet with a new journal."""
    change = {"direction": direction, "amount": amount, "description": description}
    _print_journal(
        _post(folder, "/api/Adjustments", _wallet(merchant, wallet, currency) | change, key), as_json
    )


@app.command()
def fee(
    merchant: Merchant,
    wallet: WalletId,
    currency: Currency,
    amount: Amount,
    provider: Annotated[str, typer.Option(help="The connector that was charged.")],
    receipt: Annotated[str, typer.Option(help="The provider's receipt. Each is booked once.")],
    description: Description = "",
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Book a provider's fee. Exits 1 if it could not be booked."""
    charge = {"amount": amount, "provider": provider, "receipt": receipt, "description": description}
    with Target(folder).ledger() as ledger:
        [result] = ledger.post("/api/Fees", {"fees": [_wallet(merchant, wallet, currency) | charge]})["items"]
    words = {
        "booked": "booked",
        "already_booked": "booked already",
        "conflict": "not booked: this receipt has a fee of another amount, or in another wallet",
        "wallet_not_found": "not booked: there is no such wallet",
    }
    print_record(result, {"Receipt": "receipt", "Fee": lambda row: words[row["outcome"]]}, as_json=as_json)
    if result["outcome"] not in ("booked", "already_booked"):
        raise typer.Exit(1)


@app.command()
def statement(
    merchant: Merchant,
    wallet: WalletId,
    currency: Currency,
    since: Annotated[str | None, typer.Option("--from", help="Such as 2026-08-01T00:00:00Z.")] = None,
    until: Annotated[str | None, typer.Option("--to", help="Up to, but not including.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10_000, help="How many of the latest lines to show.")] = 50,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every line, as CSV.")] = False,
    folder: Dir = None,
    as_json: Json = False,
) -> None:
    """Show a wallet's journals, with the balances after each."""
    from payonce.client.http import path

    route, currency = path("/api/Wallets/{}/entries", wallet), currency.upper()
    query = {"merchantId": merchant, "currency": currency, "from": since, "to": until}
    with Target(folder).ledger() as ledger:
        if as_csv:
            sys.stdout.buffer.write(ledger.request("GET", route, query=query | {"format": "csv"}).content)
            return
        lines = list(islice(ledger.items(route, under="items", order="newest", **query), last + 1))
    figures = {**_figures("amount", "change"), **_BALANCES}
    columns = {"No.": "sequence", "At": "at", "Kind": "kind", **figures}
    print_table(
        [line | {"currency": currency} for line in reversed(lines[:last])],
        {**columns, "Payment": "paymentId", "Description": "description"},
        as_json=as_json,
        right=["No.", *figures],
    )
    if len(lines) > last:
        note("There are earlier lines. Raise --last, or use --csv for all of them.")


@app.command()
def trial_balance(at: At = None, folder: Dir = None, as_json: Json = False) -> None:
    """Total every account over all wallets. Exits 1 unless debits equal credits."""
    with Target(folder).ledger() as ledger:
        trial = ledger.get("/api/TrialBalance", at=at)
    if as_json:
        print_json(trial)
    else:
        rows = [
            row | {"currency": total["currency"]}
            for total in trial["currencies"]
            for row in [*total["accounts"], total | {"account": "total"}]
        ]
        figures = _figures("debit", "credit")
        print_table(rows, {"Currency": "currency", "Account": "account", **figures}, right=figures)
        say(
            "The books balance."
            if trial["balanced"]
            else "The books do NOT balance. Run `payonce reconcile`."
        )
    if not trial["balanced"]:
        raise typer.Exit(1)
