"""A blocking client for Payonce's HTTP APIs. It follows their rules for safe retries."""

import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx
from pydantic_core import to_json

from payonce.runtime.errors import Fatal

PAGE_SIZE = 500


class Refused(Fatal):
    """The API answered with a 4xx status. Sending the same request again would get the same answer."""

    def __init__(self, message: str, status: int, problem: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.status = status
        self.problem = problem
        self.code = problem.get("code")


def path(template: str, *parts: object) -> str:
    """Fills in a URL path, as in `path("/api/Cases/{}/assign", case_id)`.

    Each part is escaped, so that it cannot become more than one segment of the path.
    """
    return template.format(*(quote(str(part), safe="").replace(".", "%2E") for part in parts))


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


class Client:
    """A client for one API. Threads can share it.

    `key_setting` is the name of the setting that holds the key. The error names it if the key is refused.
    `patience_seconds` is how long the client retries a request.
    """

    def __init__(
        self, url: str, key: str, *, key_setting: str = "the key", patience_seconds: float = 15
    ) -> None:
        self.url = url
        self._key_setting = key_setting
        self._patience_seconds = patience_seconds
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {key}"},
                timeout=httpx.Timeout(90, connect=5),  # longer than the longest `?wait=`
                trust_env=not is_loopback(url),
            )
        except httpx.InvalidURL as error:
            raise Fatal(f"{url} is not a URL: {error}.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, /, **query: Any) -> Any:
        return self._json(self.request("GET", path, query=query))

    def post(self, path: str, body: object = None, /, *, idempotency_key: str | None = None) -> Any:
        response = self.request("POST", path, body={} if body is None else body, key=idempotency_key)
        return self._json(response) if response.content else None

    def items(self, path: str, /, *, under: str = "items", **query: Any) -> Iterator[Any]:
        """Yields every item of a paged list. Each page is fetched only when it is needed."""
        query = {"limit": PAGE_SIZE, **query}
        while True:
            page = self.get(path, **query)
            yield from page[under]
            query["cursor"] = page.get("nextCursor")
            if not query["cursor"]:
                return

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] = {},
        body: object = None,
        key: str | None = None,
    ) -> httpx.Response:
        """Sends a request, and retries it after a temporary error.

        Every retry sends the same bytes with the same Idempotency-Key, so the request acts at most once.
        """
        writes = method != "GET"
        request = self._http.build_request(
            method,
            path,
            params={name: value for name, value in query.items() if value is not None},
            content=None if body is None else to_json(body),
            headers={"Content-Type": "application/json", "Idempotency-Key": key or str(uuid.uuid4())}
            if writes
            else {},
        )
        deadline = time.monotonic() + self._patience_seconds
        warning = ""
        pause = 0.1
        while True:
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                message = f"No answer from {self.url} ({error}). Check that it is running."
                may_have_acted = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                if response.is_success:
                    return response
                problem = _problem(response)
                message = self._explain(response, problem)
                if not _is_temporary(response):
                    raise Refused(message + warning, response.status_code, problem)
                may_have_acted = response.status_code != 429
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = int(asked)
            if writes and may_have_acted:
                warning = (
                    " An earlier try may have been carried out, so look before you send it under a new id."
                )
            if time.monotonic() + pause > deadline:
                raise Fatal(message + warning)
            time.sleep(pause)
            pause = min(max(pause * 2, 0.1), 2)

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise Fatal(f"{self.url} did not answer with JSON. Check the URL.") from None

    def _explain(self, response: httpx.Response, problem: Mapping[str, Any]) -> str:
        if not (detail := problem.get("detail") or problem.get("title")):
            return f"{self.url} answered {response.status_code} {response.reason_phrase}. Check the URL."
        sentence = str(detail).rstrip(".") + "."
        if (field := problem.get("field")) and field not in sentence:
            sentence = f"{field}: {sentence}"
        if "Idempotent-Replayed" in response.headers:
            return f"{sentence} That was this key's first answer. Once the cause is put right, use a new key."
        return f"{sentence} Check {self._key_setting}." if response.status_code == 401 else sentence


def _is_temporary(response: httpx.Response) -> bool:
    # Only one kind of 409 is temporary: the first request with this Idempotency-Key is still running. It is
    # the only 409 that has a Retry-After header.
    in_flight = response.status_code == 409 and "Retry-After" in response.headers
    return response.is_server_error or response.status_code in (408, 429) or in_flight


def _problem(response: httpx.Response) -> Mapping[str, Any]:
    is_problem = response.headers.get("Content-Type", "").startswith("application/problem+json")
    return dict(response.json()) if is_problem else {}
