"""What a plug-in implements so that reconciliation can read its provider's statements.

Subclass `StatementReader`, and name the subclass in `Connector.statement_reader_class`. A reader only reports
what a file says. Reconciliation decides which payment each line belongs to, and what follows from that.

Every time must have a time zone. Every amount is in minor units of the statement's currency.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import ClassVar, Generic, TypeVar
from zoneinfo import ZoneInfo

from payonce.providers.interface import Connector
from payonce.providers.settings import ConnectorSettings, variable_prefix
from payonce.schemas.requests import Kind

S = TypeVar("S", bound=ConnectorSettings)

Period = tuple[datetime, datetime]  # the first and the last moment


@dataclass(frozen=True, slots=True)
class MaskedAccount:
    """The parts of a counterparty's account that a statement shows, spelled as a payment stores them.

    `end` needs at least three characters. If the statement shows the whole account, put it in `end`.
    """

    start: str
    end: str

    def fits(self, account: str) -> bool:
        return account.startswith(self.start) and account.endswith(self.end)


@dataclass(frozen=True, slots=True)
class Line:
    """One completed movement of money between our account and a counterparty.

    Reconciliation looks for its payment by `receipt`, then by `payment_id` or `reference`. If these find
    none, it compares the amount, the time and `counterparty`. That can only lead to a proposal.
    """

    # It must be the same in every export, and the same as the receipt in the provider's other findings.
    # Two lines in one direction with the same receipt count as one.
    receipt: str
    at: datetime
    paid_in: bool
    amount_minor: int  # positive
    reference: str = ""  # the account reference in capitals, which may be a payment's short code
    counterparty: MaskedAccount | None = None
    payment_id: str | None = None  # in lower case with hyphens, if the provider repeats our own id


@dataclass(frozen=True, slots=True)
class Charge:
    """What the provider took for a payment. The charges under one receipt are booked together, as one fee."""

    receipt: str
    amount_minor: int  # negative if the provider gave it back
    payment_receipt: str = ""  # needed only if the charge does not share its payment's receipt


class OwnMoveKind(StrEnum):
    TRANSFER = "transfer"  # between two of our accounts at the provider
    DEPOSIT = "deposit"  # from our bank
    WITHDRAWAL = "withdrawal"  # to our bank


@dataclass(frozen=True, slots=True)
class OtherRow:
    """A completed row that is neither a line nor a charge. It is never matched to a payment."""

    kind: OwnMoveKind | None  # None if the reader does not know what it is, which makes it a difference
    receipt: str
    at: datetime
    paid_in: bool
    amount_minor: int  # positive
    details: str  # shown to operators, so keep it short and mask any account number


@dataclass(frozen=True)
class Statement:
    """The movements of one account in one currency. Leave a field at its default if the file does not say."""

    name: str  # the file's name, for messages
    currency: str
    lines: Sequence[Line]
    charges: Sequence[Charge] = ()
    other_rows: Sequence[OtherRow] = ()
    # `paid_in` and the amount of each row that is still pending. No such payment is proposed as failed.
    unfinished: frozenset[tuple[bool, int]] = frozenset()
    account: str | None = None  # spelled as in `StatementReader.accounts`
    # Whether the file says that it lists the account's payments, and not those of a side account.
    lists_payments: bool = False
    stated_period: Period | None = None  # the period that the file says it covers
    row_period: Period | None = None  # from the oldest completed row to the newest
    # The period in which it is certain that no row is missing, for example because the balances add up.
    # If a payment was sent within it and has no line, reconciliation proposes that the payment failed.
    complete_period: Period | None = None


class StatementReader(ABC, Generic[S]):
    """Reads one connector's statements. The console runs it too, so it must need no secret and no network."""

    time_zone: ClassVar[ZoneInfo] = ZoneInfo("UTC")  # the zone in which the provider's days begin
    # How long after a payment's last attempt its line may be dated.
    longest_delay: ClassVar[timedelta] = timedelta(hours=1)

    def __init__(self, connector: Connector[S]) -> None:
        self.connector = connector

    @abstractmethod
    def accounts(self) -> Mapping[str, Collection[Kind]]:
        """The accounts in this connector's settings, with the kinds of payment on the statement of each.

        Payonce finds a statement's connector by looking up `Statement.account` here.
        """

    @abstractmethod
    def read(self, content: bytes, name: str, own_accounts: Collection[str]) -> Sequence[Statement]:
        """Returns a statement for each account and currency in the file, in the file's order. It may block.

        Do not refuse a file for being another connector's, because Payonce reads it to learn whose it is.
        `own_accounts` are the accounts of this provider's connectors in this connector's pool. Money that
        moves between them is an own move.

        Raises Fatal, with the file's name, the place and the cause, if any part of the file cannot be read.
        Never skip such a part: the payment on it would look as if it had not been paid.
        """

    @property
    def charge_description(self) -> str:
        """What a wallet's statement calls a fee."""
        return f"{self.connector.title} charge"

    def explain_unknown_account(self, account: str) -> str:
        """Ends the message "FILE is for ...", which refuses a statement that is not this connector's."""
        return f"an account that is not in the {variable_prefix(self.connector.name)} settings."
