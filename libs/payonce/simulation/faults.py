"""Keeps the faults that are armed, and works out what they do to each call."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field

from payonce.simulation.behaviours import NO_EFFECTS, USUAL_FAILURE, Behaviour, Effects, ForcingAccount
from payonce.simulation.calls import Call, CallName
from payonce.simulation.inputs import ControlInput, FailureCode, Seconds


class Fault(ControlInput):
    """A behaviour and its scope. It applies to a call that matches every part of the scope that is given."""

    behaviour: str
    provider: str | None = None
    payment_id: UUID | None = None
    account: str | None = None
    call: CallName | None = None
    times: Annotated[int, Field(ge=1)] | None = None
    skip: Annotated[int, Field(ge=0)] = 0
    probability: Annotated[float, Field(ge=0, le=1)] = 1
    seed: int = 0
    seconds: Seconds | None = None
    code: FailureCode | None = None


class ArmedFault:
    def __init__(self, id: int, fault: Fault, behaviours: Mapping[str, Behaviour]) -> None:
        self.id = id
        self.fault = fault
        self.payment_id = str(fault.payment_id) if fault.payment_id else None
        self._behaviours = behaviours  # by provider
        self._times_applied = 0
        self._times_matched = 0
        self._random = random.Random(fault.seed)

    def take(self, call: Call) -> bool:
        """Returns whether the fault applies to this call, and counts the call."""
        fault, behaviour = self.fault, self._behaviours.get(call.provider)
        if (
            behaviour is None
            or self._times_applied == fault.times
            or call.name != (fault.call or behaviour.calls[0])
            or fault.account not in (None, call.account)
            or not behaviour.applies_to(call.rail)
        ):
            return False
        self._times_matched += 1
        if self._times_matched <= fault.skip or self._random.random() >= fault.probability:
            return False
        self._times_applied += 1
        return True

    def describe(self) -> dict[str, Any]:
        return {"id": self.id, "struck": self._times_applied, **self.fault.model_dump(mode="json")}


class Faults:
    def __init__(self, count_earlier: Callable[[Call], int]) -> None:
        self._count_earlier = count_earlier
        self._behaviours: dict[str, dict[str, Behaviour]] = {}  # by provider, and then by name
        self._forcing_accounts: dict[tuple[str, str | None], ForcingAccount] = {}  # by provider and account
        self._by_payment: dict[str | None, list[ArmedFault]] = {}
        self._ids = itertools.count(1)

    def __iter__(self) -> Iterator[ArmedFault]:
        return itertools.chain.from_iterable(self._by_payment.values())

    def add_provider(
        self, provider: str, behaviours: Iterable[Behaviour], forcing_accounts: Mapping[str, ForcingAccount]
    ) -> None:
        self._behaviours[provider] = {behaviour.name: behaviour for behaviour in behaviours}
        self._forcing_accounts |= {(provider, text): account for text, account in forcing_accounts.items()}

    def arm(self, faults: Iterable[Fault]) -> list[ArmedFault]:
        """Arms all of the faults, or none. Raises ValueError if one could never apply to a call."""
        checked = [(fault, self._behaviours_of(fault)) for fault in faults]
        armed = [ArmedFault(next(self._ids), fault, behaviours) for fault, behaviours in checked]
        for each in armed:
            self._by_payment.setdefault(each.payment_id, []).append(each)
        return armed

    def clear(self, chosen: Callable[[ArmedFault], bool]) -> None:
        kept = {key: [each for each in armed if not chosen(each)] for key, armed in self._by_payment.items()}
        self._by_payment = {key: armed for key, armed in kept.items() if armed}

    def effects_on(self, call: Call) -> Effects:
        """Combines the faults that apply. If two disagree, a payment's own fault wins, and then the newer."""
        forcing_account = self._forcing_accounts.get((call.provider, call.account))
        if not self._by_payment and forcing_account is None:
            return NO_EFFECTS
        faults = list(self._forced(call, forcing_account)) if forcing_account else []
        for scope in dict.fromkeys((None, call.payment_id)):
            faults += [each.fault for each in self._by_payment.get(scope, ()) if each.take(call)]
        if not faults:
            return NO_EFFECTS
        fields: dict[str, Any] = {}
        for fault in faults:
            behaviour = self._behaviours[call.provider][fault.behaviour]
            fields |= behaviour.sets
            if behaviour.seconds and fault.seconds is not None:
                fields[behaviour.seconds] = fault.seconds
            if behaviour.code and (fault.code or fields[behaviour.code] == USUAL_FAILURE):
                fields[behaviour.code] = fault.code or call.rail.usual_failure
        return Effects(tuple(fault.behaviour for fault in faults), **fields)

    def _forced(self, call: Call, account: ForcingAccount) -> Iterator[Fault]:
        if not call.rail.can_be_forced:
            return
        for name, times in account.behaviours.items():
            behaviour = self._behaviours[call.provider].get(name)
            applies = behaviour and behaviour.applies_to(call.rail) and call.name == behaviour.calls[0]
            if applies and (times is None or self._count_earlier(call) < times):
                yield Fault(behaviour=name)

    def _behaviours_of(self, fault: Fault) -> dict[str, Behaviour]:
        """Returns the fault's behaviour at each provider in its scope. Raises ValueError."""
        name = fault.behaviour
        found = {provider: own[name] for provider, own in self._behaviours.items() if name in own}
        if not found:
            known = dict.fromkeys(itertools.chain.from_iterable(self._behaviours.values()))
            raise ValueError(f"behaviour is one of {', '.join(known)}")
        if fault.provider is not None:
            if fault.provider not in self._behaviours:
                raise ValueError(f"provider is one of {', '.join(self._behaviours)}")
            if fault.provider not in found:
                raise ValueError(f"{fault.provider} has no {name}")
            found = {fault.provider: found[fault.provider]}
        if fault.call:
            found = {provider: each for provider, each in found.items() if fault.call in each.calls}
            if not found:
                raise ValueError(f"{name} cannot strike a {fault.call}")
        if fault.call == "token" and (fault.payment_id or fault.account):
            raise ValueError("a token belongs to no payment or account")
        for option in ("seconds", "code"):
            if getattr(fault, option) is not None and not any(getattr(one, option) for one in found.values()):
                raise ValueError(f"{name} takes no {option}")
        return found
