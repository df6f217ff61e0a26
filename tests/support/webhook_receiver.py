"""A merchant's webhook server, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks.webhooks import Webhook

ENDPOINTS = "/api/WebhookEndpoints"


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.answers = {}  # by path; None never answers
        self.closing = threading.Event()

    def messages(self, endpoint):
        """What came to an endpoint, each verified as its merchant would."""
        path = endpoint["url"].removeprefix(self.url)
        verify = Webhook(endpoint["secret"]).verify
        return [
            verify(body, headers) | {"id": headers["webhook-id"]}
            for to, headers, body in list(self.received)
            if to == path
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.answers.get(self.path, 204)
        self.server.received.append((self.path, dict(self.headers), body))
        if status is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", f"{self.server.url}/moved")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02]).start()
        yield receiver
        receiver.closing.set()
        receiver.shutdown()


def register(merchant, receiver, path="/hook"):
    response = merchant.http.post(ENDPOINTS, json={"url": receiver.url + path})
    assert response.status_code == 201, response.text
    return response.json()


def deliveries(merchant, endpoint, **filters):
    return merchant.get(f"{ENDPOINTS}/{endpoint['endpointId']}/deliveries", **filters)["items"]
