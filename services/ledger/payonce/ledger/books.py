"""The rules for opening and closing wallets, and for adding a journal to one. There is no I/O here."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from payonce.schemas.ids import MAIN_POOL
from payonce.schemas.ledger import (
    Accounts,
    Journal,
    JournalKind,
    LedgerEvent,
    Standing,
    WalletKey,
    WalletOpened,
    WalletStatus,
    WalletStatusChanged,
    journal_hash,
)

# Minor units for each account, with credits positive. An account that is left out does not move.
Moves = Mapping[str, int]

_EMPTY = Accounts()


class Head(NamedTuple):
    """A wallet as it is after its latest journal."""

    at: datetime
    sequence: int = 0
    balances: Accounts = _EMPTY
    hash: str = ""
    pool: str = MAIN_POOL
    closed: bool = False
    status_version: int = 0  # how many times an operator has closed or reopened it

    def after(self, journal: Journal) -> "Head":
        """A journal reopens a closed wallet, because the wallet is no longer empty."""
        return Head(
            journal.at,
            journal.sequence,
            journal.balances,
            journal.hash,
            self.pool,
            False,
            self.status_version,
        )


class Cause(NamedTuple):
    """Why a journal is booked: either one version of a payment, or an operator's request."""

    description: str = ""
    payment_id: str | None = None
    payment_version: int | None = None
    standing: Standing | None = None
    journal_id: str | None = None
    actor: str | None = None
    releases: str | None = None
    receipt: str | None = None


class Books:
    """Some wallets, and the records of what has been decided about them, in order."""

    def __init__(self, heads: Mapping[WalletKey, Head], now: datetime) -> None:
        self.heads = dict(heads)
        self.now = now
        self.snapshots: list[LedgerEvent] = []

    def open(self, wallet: WalletKey, pool: str = MAIN_POOL) -> None:
        """Does nothing if the wallet exists, whatever its pool and status are."""
        if wallet not in self.heads:
            self.heads[wallet] = Head(self.now, pool=pool)
            self.snapshots.append(WalletOpened(**wallet._asdict(), at=self.now, pool=pool))

    def set_status(self, wallet: WalletKey, status: WalletStatus, actor: str | None) -> None:
        """Closes or reopens a wallet. Does nothing if the wallet has this status already."""
        head, closed = self.heads[wallet], status is WalletStatus.CLOSED
        if head.closed == closed:
            return
        version = head.status_version + 1
        self.heads[wallet] = head._replace(closed=closed, status_version=version)
        self.snapshots.append(
            WalletStatusChanged(
                **wallet._asdict(),
                at=self.now,
                version=version,
                status=status,
                sequence=head.sequence,
                actor=actor,
            )
        )

    def covers(self, wallet: WalletKey, moves: Moves) -> bool:
        return self.heads[wallet].balances.available + moves.get("available", 0) >= 0

    def post(
        self, wallet: WalletKey, kind: JournalKind, amount_minor: int, moves: Moves, cause: Cause
    ) -> Journal:
        """If `available` cannot cover a debit, the rest becomes owed. A credit repays what is owed first."""
        head = self.heads[wallet]
        before = head.balances
        net = before.available + before.owed + moves.get("available", 0)
        entries = {**moves, "available": max(net, 0) - before.available, "owed": min(net, 0) - before.owed}
        balances = vars(before).copy()
        for account, amount in entries.items():
            balances[account] += amount
        fields = {
            "merchant_id": wallet.merchant_id,
            "wallet_id": wallet.wallet_id,
            "currency": wallet.currency,
            "sequence": head.sequence + 1,
            # Two copies' clocks can differ. A journal is never dated before the previous one, because a
            # balance at a past moment is found by time.
            "at": max(self.now, head.at),
            "kind": kind,
            "amount_minor": amount_minor,
            "entries": Accounts(**entries),
            "balances": Accounts(**balances),
            **cause._asdict(),
        }
        journal = Journal(**fields, hash=journal_hash(head.hash, fields))
        self.heads[wallet] = head.after(journal)
        self.snapshots.append(journal)
        return journal
