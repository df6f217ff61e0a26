"""A small ExamplePay for tests. It shares no code with the plug-in, so that it can show the plug-in's bugs.

POST /accounts/ACCOUNT/payouts   Takes up to 50 payouts. An id that was used before is not paid again.
GET  /accounts/ACCOUNT/payouts   Lists all payouts, or with `?id=` only that one.

It pays after it has taken the payouts, and then reports them with a signed PUT to `callbackUrl`.
"""

import hmac
import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

import httpx

Json = dict[str, Any]


class Simulator(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {
            "ACCOUNT_ID": "acct-1",
            "API_KEY": secrets.token_hex(16),
            "CALLBACK_SECRET": secrets.token_hex(16),
        }
        self.payouts: dict[str, Json] = {}
        self.submissions: list[list[Json]] = []
        self.callback_replies: list[httpx.Response] = []
        self.to_decline: set[str] = set()
        self._movements: list[Json] = []
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1)
        self._http = httpx.Client(trust_env=False, verify=False, timeout=30)  # callbacks use plain HTTP

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self._worker.shutdown()
        self._http.close()

    def money_moved(self, payment_id: str) -> list[int]:
        self._worker.submit(lambda: None).result()  # the worker has then finished all earlier work
        return [payout["amount"] for payout in self._movements if payout["id"] == payment_id]

    def take(self, request: Json) -> list[Json]:
        with self._lock:
            self.submissions.append(request["payouts"])
            now = datetime.now(UTC).isoformat()
            new = [
                payout | {"reference": f"po_{secrets.token_hex(6)}", "status": "accepted", "createdAt": now}
                for payout in request["payouts"]
                if payout["id"] not in self.payouts
            ]
            self.payouts |= {payout["id"]: payout for payout in new}
            reply = [dict(self.payouts[payout["id"]]) for payout in request["payouts"]]
            self._worker.submit(self._pay, new, request["callbackUrl"])
        return reply

    def _pay(self, payouts: list[Json], callback_url: str) -> None:
        for payout in payouts:
            payout["status"] = "declined" if payout["id"] in self.to_decline else "paid"
        self._movements += [payout for payout in payouts if payout["status"] == "paid"]
        body = json.dumps({"payouts": payouts}).encode()
        signature = hmac.digest(self.settings["CALLBACK_SECRET"].encode(), body, "sha256").hex()
        with suppress(httpx.TransportError):  # like a real provider, it can lose a callback
            reply = self._http.put(callback_url, content=body, headers={"Signature": signature})
            self.callback_replies.append(reply)


class _Handler(BaseHTTPRequestHandler):
    server: Simulator

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        simulator, url = self.server, urlsplit(self.path)
        if self.headers.get("Authorization") != f"Bearer {simulator.settings['API_KEY']}":
            self.send_error(401)
        elif url.path != f"/accounts/{simulator.settings['ACCOUNT_ID']}/payouts":
            self.send_error(404)
        elif self.command == "POST":
            self._reply(simulator.take(json.loads(body)))
        else:
            ids = parse_qs(url.query).get("id") or list(simulator.payouts)
            self._reply([simulator.payouts[id] for id in ids if id in simulator.payouts])

    do_GET = do_POST = _serve

    def _reply(self, payouts: list[Json]) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"payouts": payouts}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Prints nothing."""
