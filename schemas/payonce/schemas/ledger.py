"""The records on `ledger-result`: wallets, journals, and versions of payments that got no journal."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Description, Event, Label, Model, Version
from payonce.schemas.ids import MAIN_POOL, Slug, Uuid
from payonce.schemas.money import AmountMinor, Currency

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class WalletKey(NamedTuple):
    merchant_id: str
    wallet_id: str
    currency: str

    def __str__(self) -> str:
        return "/".join(self)


class Accounts(Model):
    """Minor units for each of a wallet's accounts. Credits are positive, and the nine add up to zero."""

    available: int = 0
    pending: int = 0  # set aside for payouts and refunds that have not ended
    held: int = 0  # frozen by an operator
    reserved: int = 0  # a minimum that must stay in the wallet
    owed: int = 0  # what the merchant owes; it is a debit, so it is negative
    # These four record where the money came from and where it went.
    providers: int = 0
    deposits: int = 0
    adjustments: int = 0
    fees: int = 0

    @property
    def posted(self) -> int:
        return self.available + self.pending + self.held + self.reserved


class JournalKind(StrEnum):
    SET_ASIDE = "set_aside"
    RELEASED = "released"
    PAID = "paid"
    COLLECTED = "collected"
    REVERSED = "reversed"
    DEPOSIT = "deposit"
    ADJUSTMENT = "adjustment"
    FEE = "fee"
    HOLD = "hold"
    HOLD_RELEASED = "hold_released"
    RESERVE = "reserve"
    RESERVE_RELEASED = "reserve_released"


class Standing(StrEnum):
    """What the ledger has booked for one payment so far."""

    NOTHING = "nothing"
    SET_ASIDE = "set_aside"
    POSTED = "posted"


class WalletStatus(StrEnum):
    OPEN = "open"
    CLOSED = "closed"


class _WalletRecord(Event):
    merchant_id: Slug
    wallet_id: Slug
    currency: Currency
    at: AwareDatetime

    @property
    def wallet(self) -> WalletKey:
        return WalletKey(self.merchant_id, self.wallet_id, self.currency)


class WalletOpened(_WalletRecord):
    type: Literal["ledger.wallet"] = "ledger.wallet"
    pool: Slug = MAIN_POOL

    @property
    def key(self) -> str:
        return str(self.wallet)


class WalletStatusChanged(_WalletRecord):
    """An operator closed or reopened a wallet.

    A wallet is closed while its record with the highest `version` says so, and the wallet has no journal
    after that record's `sequence`.
    """

    type: Literal["ledger.wallet_status"] = "ledger.wallet_status"
    version: Version  # counts this wallet's changes of status
    status: WalletStatus
    sequence: Annotated[int, Field(ge=0)]  # of the wallet's last journal at the time, or 0
    actor: Label | None = None

    @property
    def key(self) -> str:
        return str(self.wallet)


class Journal(_WalletRecord):
    """One balanced movement within one wallet's accounts."""

    type: Literal["ledger.journal"] = "ledger.journal"
    sequence: Annotated[int, Field(ge=1)]  # counts the wallet's journals, without gaps
    kind: JournalKind
    amount_minor: AmountMinor
    entries: Accounts
    balances: Accounts  # after this journal
    description: Description = ""
    # A journal is caused either by one version of a payment, or by an operator's request, which has a
    # `journal_id`. A fee is an operator's request that may also name a payment.
    payment_id: Uuid | None = None
    payment_version: Version | None = None
    standing: Standing | None = None  # the payment's, after this journal
    journal_id: Uuid | None = None
    actor: Label | None = None
    releases: Uuid | None = None  # the journal of the hold or reserve that this one releases
    receipt: Label | None = None
    hash: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

    @property
    def key(self) -> str:
        return self.payment_id or str(self.wallet)


class _WithoutJournal(_WalletRecord):
    payment_id: Uuid
    payment_version: Version
    standing: Standing

    @property
    def key(self) -> str:
        return self.payment_id


RefusalReason = Literal["insufficient_funds", "wallet_not_found", "wallet_closed", "wallet_in_another_pool"]


class FundingRefused(_WithoutJournal):
    """The ledger would not set funds aside for this payment."""

    type: Literal["ledger.refusal"] = "ledger.refusal"
    reason: RefusalReason


class Noted(_WithoutJournal):
    """This version needed no journal. We publish it so that a restored ledger ignores lower versions."""

    type: Literal["ledger.noted"] = "ledger.noted"


LedgerEvent = WalletOpened | WalletStatusChanged | Journal | FundingRefused | Noted
LedgerResult = Annotated[LedgerEvent, Field(discriminator="type")]

_HASHED = (
    *("merchant_id", "wallet_id", "currency", "sequence", "kind", "amount_minor", "description"),
    *("payment_id", "payment_version", "standing", "journal_id", "actor", "releases", "receipt"),
)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def journal_hash(previous: str, journal: Mapping[str, Any]) -> str:
    """Hashes a journal together with `previous`, the hash of the journal before it in its wallet.

    `previous` is empty for a wallet's first journal. `journal` has a Journal's fields by their Python names,
    so call `journal_hash(previous, vars(journal))`.
    """
    facts = [
        previous,
        (journal["at"] - _EPOCH) // _MICROSECOND,
        *map(journal.get, _HASHED),
        *vars(journal["entries"]).values(),
        *vars(journal["balances"]).values(),
    ]
    return hashlib.sha256(_encode(facts).encode()).hexdigest()
