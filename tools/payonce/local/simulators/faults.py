"""Which behaviours strike which call."""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import Field, model_validator

from payonce.local.simulators.behaviours import (
    BEHAVIOURS,
    FORCING_ACCOUNTS,
    CallName,
    Plan,
    ProviderName,
    Rail,
    provider_of,
)
from payonce.local.simulators.settings import Order, Seconds

NORMAL = Plan()
_FORCED = {text: each for each in FORCING_ACCOUNTS.values() for text in (each.phone, each.bank_account)}


@dataclass(slots=True)
class Call:
    name: CallName
    rail: Rail
    payment_id: str | None = None
    account: str | None = None


class Fault(Order):
    """A behaviour and its scope. Every part of the scope that is given must match."""

    behaviour: str
    provider: ProviderName | None = None
    payment_id: UUID | None = None
    account: str | None = None
    call: CallName | None = None
    times: Annotated[int, Field(ge=1)] | None = None
    skip: Annotated[int, Field(ge=0)] = 0
    probability: Annotated[float, Field(ge=0, le=1)] = 1
    seed: int = 0
    seconds: Seconds | None = None
    code: Annotated[str, Field(pattern=r"^\w{1,60}$")] | None = None

    @model_validator(mode="after")
    def _can_strike(self) -> Self:
        behaviour = BEHAVIOURS.get(self.behaviour)
        if behaviour is None:
            raise ValueError(f"behaviour is one of {', '.join(BEHAVIOURS)}")
        if self.provider and self.provider not in behaviour.providers:
            raise ValueError(f"{self.provider} has no {self.behaviour}")
        if self.call and self.call not in behaviour.calls:
            raise ValueError(f"{self.behaviour} cannot strike a {self.call}")
        if self.call == "token" and (self.payment_id or self.account):
            raise ValueError("a token belongs to no payment or account")
        for name in ("seconds", "code"):
            if getattr(self, name) is not None and getattr(behaviour, name) is None:
                raise ValueError(f"{self.behaviour} takes no {name}")
        return self


class ArmedFault:
    def __init__(self, id: int, fault: Fault) -> None:
        self.id = id
        self.fault = fault
        self.payment_id = str(fault.payment_id) if fault.payment_id else None
        self.struck = 0
        self._seen = 0
        self._dice = random.Random(fault.seed)

    def strikes(self, call: Call) -> bool:
        fault, behaviour = self.fault, BEHAVIOURS[self.fault.behaviour]
        if (
            self.struck == fault.times
            or call.name != (fault.call or behaviour.calls[0])
            or (call.rail not in behaviour.rails)
            or fault.provider not in (None, provider_of(call.rail))
            or fault.account not in (None, call.account)
        ):
            return False
        self._seen += 1
        if self._seen <= fault.skip or self._dice.random() >= fault.probability:
            return False
        self.struck += 1
        return True

    def describe(self) -> dict[str, Any]:
        return {"id": self.id, "struck": self.struck, **self.fault.model_dump(mode="json")}


class Faults:
    def __init__(self, count_earlier: Callable[[Call], int]) -> None:
        self._count_earlier = count_earlier
        self._by_payment: dict[str | None, list[ArmedFault]] = {}
        self._ids = itertools.count(1)

    def __iter__(self) -> Iterator[ArmedFault]:
        return itertools.chain.from_iterable(self._by_payment.values())

    def arm(self, fault: Fault) -> ArmedFault:
        armed = ArmedFault(next(self._ids), fault)
        self._by_payment.setdefault(armed.payment_id, []).append(armed)
        return armed

    def clear(self, chosen: Callable[[ArmedFault], bool]) -> None:
        kept = {key: [each for each in armed if not chosen(each)] for key, armed in self._by_payment.items()}
        self._by_payment = {key: armed for key, armed in kept.items() if armed}

    def plan(self, call: Call) -> Plan:
        """Combines all that strike. Where two disagree, a payment's own fault wins, then the newer."""
        if not self._by_payment and call.account not in _FORCED:
            return NORMAL
        scopes = dict.fromkeys((None, call.payment_id))
        armed = [each for scope in scopes for each in self._by_payment.get(scope, ())]
        faults = [*self._forced(call), *(each.fault for each in armed if each.strikes(call))]
        fields: dict[str, Any] = {}
        for fault in faults:
            behaviour = BEHAVIOURS[fault.behaviour]
            fields |= behaviour.sets
            if behaviour.seconds and fault.seconds is not None:
                fields[behaviour.seconds] = fault.seconds
            if behaviour.code and fault.code is not None:
                fields[behaviour.code] = fault.code
        return Plan(tuple(fault.behaviour for fault in faults), **fields) if faults else NORMAL

    def _forced(self, call: Call) -> Iterator[Fault]:
        account = _FORCED.get(call.account or "")
        if account is None or call.rail == "reversal":
            return
        for name, times in account.behaviours.items():
            behaviour = BEHAVIOURS[name]
            applies = call.rail in behaviour.rails and call.name == behaviour.calls[0]
            if applies and (times is None or self._count_earlier(call) < times):
                yield Fault(behaviour=name)
