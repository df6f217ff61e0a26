"""A client for the simulators' control API. Its replies keep their camelCase names."""

import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Self
from uuid import UUID

import httpx
from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

Json = dict[str, Any]
PaymentId = UUID | str


class Simulator:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        # The server speaks plain HTTP, so `verify=False` only saves the time of loading certificates.
        self._http = httpx.Client(timeout=60, trust_env=False, verify=False)
        self._spare_url, self._unreachable_until = self.url, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def summary(self) -> Json:
        """Has `movements`, `totals[currency][kind]`, `movedTwice`, `pending`, `held`, `callbacksToSend`."""
        return self._json("GET", "summary")

    def movements(self, payment_id: PaymentId | None = None) -> list[Json]:
        """The money that moved, oldest first."""
        return list(self.stream("movements", payment_id))

    def calls(self, payment_id: PaymentId | None = None, call: str | None = None) -> list[Json]:
        """The calls received, even refused ones. `call` is "submit", "query" or "token"."""
        return [each for each in self.stream("calls", payment_id) if call in (None, each["call"])]

    def callbacks(self, payment_id: PaymentId | None = None) -> list[Json]:
        """Each try at a callback, with the status that it got."""
        return list(self.stream("callbacks", payment_id))

    def stream(self, name: str, payment_id: PaymentId | None = None) -> Iterator[Json]:
        """Reads the "movements", "calls" or "callbacks". It keeps only one page in memory."""
        cursor = 0
        while cursor is not None:
            page = self._json("GET", name, params=_given(payment_id=payment_id, cursor=cursor))
            yield from page["items"]
            cursor = page["nextCursor"]

    def statement(
        self,
        layout: str = "classic",
        *,
        provider: str | None = None,
        payment_ids: Iterable[PaymentId] = (),
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> bytes:
        """A provider's statement. Name the provider only if several have a layout of this name."""
        params = _given(
            layout=layout, provider=provider, payment_id=list(payment_ids), to=end, **{"from": start}
        )
        return self._send("GET", "statement", params=params).content

    def fault(self, *behaviours: str, **scope: Any) -> list[int]:
        """Arms the behaviours together and returns their ids.

        The scope is any of `payment_id`, `account`, `provider`, `call`, `times`, `skip`,
        `probability` and `seed`; some behaviours take `seconds` or `code`.
        """
        faults = [_given(behaviour=behaviour, **scope) for behaviour in behaviours]
        return [armed["id"] for armed in self._json("POST", "faults", json=faults)["items"]]

    def faults(self) -> list[Json]:
        """The armed faults, each with how often it has `struck`."""
        return list(self._json("GET", "faults")["items"])

    def clear(self, *ids: int, payment_id: PaymentId | None = None) -> None:
        """Disarms these faults, or one payment's faults. With no argument it disarms all."""
        for id in ids or (None,):
            self._send("DELETE", "faults", params=_given(id=id, payment_id=payment_id))

    def release(self, payment_id: PaymentId | None = None, *, code: str | None = None) -> int:
        """Lets held payments and callbacks go on, and counts them. With `code`, a pending payment fails."""
        return int(self._json("POST", "release", json=_given(payment_id=payment_id, code=code))["released"])

    def unreachable(self, seconds: float) -> None:
        """Makes the providers refuse all connections for this long; 0 ends it. This client still works."""
        self._spare_url = self._json("POST", "unreachable", json={"seconds": seconds})["controlUrl"]
        self._unreachable_until = time.monotonic() + seconds + 1

    def heal(self) -> None:
        """Ends an outage, disarms every fault and releases all that is held."""
        self.unreachable(0)
        self.clear()
        self.release()

    def plant(self, **movement: Any) -> Json:
        """Moves money that nobody asked for. Give `provider` and `amount_minor`, or `copy_of`."""
        return self._json("POST", "movements", json=_given(**movement))

    def configure(self, **switches: Any) -> Json:
        """Sets switches such as `latency_seconds`, and returns them all."""
        return self._json(
            "PATCH", "switches", json={to_camel(name): value for name, value in switches.items()}
        )

    def _json(self, method: str, path: str, **request: Any) -> Json:
        return dict(self._send(method, path, **request).json())

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        url = self._spare_url if time.monotonic() < self._unreachable_until else self.url
        response = self._http.request(method, f"{url}/simulator/{path}", **request)
        if response.status_code == 422:
            raise ValueError(response.json()["detail"])
        return response.raise_for_status()


def _given(**fields: Any) -> Json:
    return {to_camel(name): to_jsonable_python(value) for name, value in fields.items() if value is not None}
