"""The rules of the books: how a journal follows on from its wallet. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from payonce.schemas.ledger import (
    Accounts,
    Journal,
    JournalKind,
    LedgerEvent,
    WalletKey,
    WalletOpened,
    journal_hash,
)

# Minor units by account, credits positive. What is left out is zero.
Moves = Mapping[str, int]

_EMPTY = Accounts()


@dataclass(frozen=True, slots=True)
class Head:
    """Where a wallet's chain of journals ends."""

    at: datetime
    sequence: int = 0
    balances: Accounts = _EMPTY
    hash: str = ""


class Books:
    """Some wallets as they stand, and the snapshots of what is decided about them, in order."""

    def __init__(self, heads: Mapping[WalletKey, Head], now: datetime) -> None:
        self.heads = dict(heads)
        self.now = now
        self.snapshots: list[LedgerEvent] = []

    def open(self, wallet: WalletKey) -> None:
        if wallet not in self.heads:
            self.heads[wallet] = Head(self.now)
            self.snapshots.append(WalletOpened(**wallet._asdict(), at=self.now))

    def covers(self, wallet: WalletKey, moves: Moves) -> bool:
        return self.heads[wallet].balances.available + moves.get("available", 0) >= 0

    def post(
        self, wallet: WalletKey, kind: JournalKind, amount_minor: int, moves: Moves, **cause: Any
    ) -> Journal:
        """What `available` cannot cover becomes owed, and whatever comes into it repays that first."""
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
            # Copies' clocks differ, and a balance at a past moment needs time to follow the sequence.
            "at": max(self.now, head.at),
            "kind": kind,
            "amount_minor": amount_minor,
            "entries": Accounts(**entries),
            "balances": Accounts(**balances),
            "description": "",
            **cause,
        }
        journal = Journal(**fields, hash=journal_hash(head.hash, fields))
        self.heads[wallet] = head_after(journal)
        self.snapshots.append(journal)
        return journal


def head_after(journal: Journal) -> Head:
    return Head(journal.at, journal.sequence, journal.balances, journal.hash)
