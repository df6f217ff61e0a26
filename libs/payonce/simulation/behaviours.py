"""The ways in which any simulator can misbehave, and the accounts that force some of them."""

from dataclasses import dataclass, replace
from typing import Literal, TypedDict

from payonce.simulation.calls import CallName, Rail

ALL_CALLS: tuple[CallName, ...] = ("submit", "query", "token")
SUBMIT_OR_QUERY: tuple[CallName, ...] = ("submit", "query")
SUBMIT: tuple[CallName, ...] = ("submit",)
QUERY: tuple[CallName, ...] = ("query",)

USUAL_FAILURE = ""  # stands for the `usual_failure` of the call's rail

WrongPart = Literal["amount", "reference", "body"]


@dataclass(frozen=True)
class Effects:
    """What the faults do to one call. Behaviours can be combined, because each sets only a few fields."""

    behaviours: tuple[str, ...] = ()

    # The call. Every time is in seconds.
    act_after: float = 0
    instead: str | None = None  # the name of an answer to give instead of acting, or "nothing"
    reply_after: float = 0
    reply: str | None = None  # after acting: "cut", "garbled", or a name for the simulator's `error_reply`
    hang_for: float = 0

    # The payment.
    code: str | None = None  # the payment fails with this code
    settle_after: float | None = None
    hold: str | None = None  # the payment stays pending, for this reason, until it is released
    false_failure: str | None = None  # a callback reports this code first, although it is not true

    # The callback.
    callback_after: float = 0
    callback_early: bool = False
    callback_held: bool = False
    callback_copies: int = 1
    callback_wrong: WrongPart | None = None


NO_EFFECTS = Effects()


class EffectFields(TypedDict, total=False):
    """The fields of `Effects` that one behaviour sets."""

    act_after: float
    instead: str
    reply_after: float
    reply: str
    hang_for: float
    code: str
    settle_after: float
    hold: str
    false_failure: str
    callback_after: float
    callback_early: bool
    callback_held: bool
    callback_copies: int
    callback_wrong: WrongPart


@dataclass(frozen=True)
class Behaviour:
    name: str
    does: str  # its line in the manual
    sets: EffectFields
    # The effects that a fault's `seconds` and `code` replace. None means that it takes no such option.
    seconds: Literal["act_after", "reply_after", "hang_for", "settle_after", "callback_after"] | None = None
    code: Literal["code", "false_failure"] | None = None
    calls: tuple[CallName, ...] = SUBMIT  # the calls that it can apply to; the first is the default
    rails: tuple[Rail, ...] | None = None  # None means all of the provider's rails
    honest: bool = True  # False if it reports a final outcome that is not true

    def on(self, *rails: Rail) -> "Behaviour":
        return replace(self, rails=rails)

    def applies_to(self, rail: Rail) -> bool:
        return self.rails is None or rail in self.rails


def instead_of_acting(name: str, does: str, calls: tuple[CallName, ...] = ALL_CALLS) -> Behaviour:
    """A behaviour that the provider's simulator carries out when it sees the name in `Effects.instead`."""
    return Behaviour(name, does, {"instead": name}, calls=calls)


# fmt: off
COMMON_BEHAVIOURS = (
    # The connection.
    Behaviour("delay", "Acts, and replies `seconds` (1) later",
              {"reply_after": 1}, seconds="reply_after", calls=ALL_CALLS),
    Behaviour("delay_before_acting", "Acts `seconds` (1) later, even if the caller has left",
              {"act_after": 1}, seconds="act_after", calls=ALL_CALLS),
    Behaviour("cut_before_acting", "Resets the connection without acting",
              {"instead": "nothing", "reply": "cut"}, calls=ALL_CALLS),
    Behaviour("cut_after_acting", "Acts, then resets the connection", {"reply": "cut"}, calls=ALL_CALLS),
    Behaviour("hang_before_acting", "Does not act, and is silent for `seconds` (120)",
              {"instead": "nothing", "reply": "cut", "hang_for": 120}, seconds="hang_for", calls=ALL_CALLS),
    Behaviour("hang_after_acting", "Acts, and is silent for `seconds` (120)",
              {"reply": "cut", "hang_for": 120}, seconds="hang_for", calls=ALL_CALLS),
    Behaviour("error_before_acting", "Answers 500 without acting",
              {"instead": "nothing", "reply": "error"}, calls=ALL_CALLS),
    Behaviour("error_after_acting", "Acts, then answers 500", {"reply": "error"}, calls=ALL_CALLS),
    Behaviour("garbled_reply", "Acts, then answers 200 with half a body",
              {"reply": "garbled"}, calls=ALL_CALLS),
    # Refusals.
    instead_of_acting("rate_limit", "429: too many requests"),
    instead_of_acting("bad_credentials", "Answers as if the key or password were wrong"),
    instead_of_acting("refuse", "400: the account or phone is invalid", SUBMIT),
    # The outcome.
    Behaviour("reject", "Fails with `code`, or with the rail's usual code",
              {"code": USUAL_FAILURE}, code="code"),
    Behaviour("reject_later", "Is pending for `seconds` (1), then fails like `reject`",
              {"code": USUAL_FAILURE, "settle_after": 1}, seconds="settle_after", code="code"),
    Behaviour("complete_later", "Is pending for `seconds` (1), then paid",
              {"settle_after": 1}, seconds="settle_after"),
    Behaviour("stay_pending", "Is pending until released", {"hold": "pending"}),
    # Callbacks. These also apply to a query whose answer comes by callback.
    Behaviour("callback_missing", "Never calls back", {"callback_copies": 0}, calls=SUBMIT_OR_QUERY),
    Behaviour("callback_late", "Calls back `seconds` (2) after settling",
              {"callback_after": 2}, seconds="callback_after", calls=SUBMIT_OR_QUERY),
    Behaviour("callback_early", "Settles and calls back before it replies",
              {"callback_early": True}, calls=SUBMIT_OR_QUERY),
    Behaviour("callback_duplicate", "Calls back twice", {"callback_copies": 2}, calls=SUBMIT_OR_QUERY),
    Behaviour("callback_held", "Settles, and calls back when released", {"callback_held": True}),
    # Queries.
    instead_of_acting("query_processing", "Says that the payment is in progress, whatever is true", QUERY),
    instead_of_acting("query_not_found", "Says that a real payment does not exist", QUERY),
)
# fmt: on


@dataclass(frozen=True)
class ForcingAccount:
    """Every payment to or from this account goes the same way. Each provider spells the account itself."""

    number: int
    name: str
    # Each behaviour, with the number of a payment's calls that it applies to. None means all of them.
    behaviours: dict[str, int | None]


COMMON_FORCING_ACCOUNTS = (
    ForcingAccount(1, "pays", {}),
    ForcingAccount(2, "callback_lost", {"callback_missing": None}),
    ForcingAccount(3, "reply_lost", {"cut_after_acting": 1}),
    ForcingAccount(4, "both_lost", {"cut_after_acting": 1, "callback_missing": None}),
    ForcingAccount(5, "rejected", {"reject": None}),
    ForcingAccount(6, "rejected_later", {"reject_later": None}),
    ForcingAccount(7, "refused", {"refuse": None}),
    ForcingAccount(8, "pays_later", {"complete_later": None}),
    ForcingAccount(9, "stays_pending", {"stay_pending": None}),
    ForcingAccount(10, "throttled_twice", {"rate_limit": 2}),
    ForcingAccount(11, "slow_to_answer", {"callback_missing": None, "query_processing": 2}),
    ForcingAccount(12, "callback_twice", {"callback_duplicate": None}),
    ForcingAccount(13, "callback_first", {"callback_early": None}),
)
