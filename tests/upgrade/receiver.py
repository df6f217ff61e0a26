"""A merchant's webhook endpoint."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks.webhooks import Webhook

TOKEN = "token-in-the-url"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/payonce?key={TOKEN}"
        self.posts = []

    def messages(self, payment_id, secret):
        """The `webhook-id` and type of each message about the payment. A wrong signature raises."""
        return [
            (headers["webhook-id"], Webhook(secret).verify(body, headers)["type"])
            for headers, body in list(self.posts)
            if json.loads(body)["data"]["paymentId"] == payment_id
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append(({name.lower(): value for name, value in self.headers.items()}, body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
