"""A simulator process, a receiver for its callbacks, and requests written as the providers document them."""

import base64
import json
import os
import subprocess
import sys
import threading
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from payonce.local.simulators import provider_environment
from payonce.local.simulators.client import Simulator
from tests.support import eventually

ENVIRONMENT = provider_environment("http://127.0.0.1", "test")
TRANSFERS = "/real_time_payments_transfers"
PUSH = "/mpesa/stkpush/v1/processrequest"
PUSH_QUERY = "/mpesa/stkpushquery/v1/query"
B2C = "/mpesa/b2c/v3/paymentrequest"
STATUS = "/mpesa/transactionstatus/v1/query"
REVERSAL = "/mpesa/reversal/v1/request"


def setting(name):
    return ENVIRONMENT["PAYONCE_" + name]


def new_id():
    return str(uuid.uuid4())


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, dict(self.headers), body))
        self.send_response(503 if self.path.endswith("/down") else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Simulated:
    def __init__(self, process, receiver):
        self.process, self.posts = process, receiver.posts
        self.public_url = f"http://127.0.0.1:{receiver.server_port}"
        self.url = process.stdout.readline().split()[-1]
        self.control = Simulator(self.url)
        self.http = httpx.Client(base_url=self.url, trust_env=False, verify=False)
        self.sign_in()

    def sign_in(self, secret=None):
        auth = setting("MPESA__CONSUMER_KEY"), secret or setting("MPESA__CONSUMER_SECRET")
        reply = self.http.get("/oauth/v1/generate?grant_type=client_credentials", auth=auth)
        if reply.is_success:
            self.token = reply.json()["access_token"]
        return reply

    def daraja(self, path, body):
        return self.http.post(path, json=body, headers={"Authorization": f"Bearer {self.token}"})

    def increase(self, method, path="", key=None, **request):
        headers = {"Authorization": "Bearer " + setting("INCREASE__API_KEY")}
        headers |= {"Idempotency-Key": key} if key else {}
        return self.http.request(method, TRANSFERS + path, headers=headers, **request)

    def transfer(self, payment, **changes):
        return self.increase("POST", key=f"payonce-{payment}", json=transfer_body(**changes))

    def push(self, payment, phone="254700000123", **changes):
        body = {
            "TransactionType": "CustomerPayBillOnline",
            "Amount": 450,
            "PartyA": phone,
            "PartyB": setting("MPESA__SHORTCODE"),
            "PhoneNumber": phone,
            "CallBackURL": self.callback_url(payment, "push"),
            "AccountReference": "INV20417",
            "TransactionDesc": "Order",
        }
        return self.daraja(PUSH, _password() | body | changes)

    def push_query(self, accepted):
        return self.daraja(
            PUSH_QUERY, _password() | {"CheckoutRequestID": accepted.json()["CheckoutRequestID"]}
        )

    def payout(self, payment, **changes):
        body = {
            "OriginatorConversationID": payment,
            "InitiatorName": setting("MPESA__INITIATOR_NAME"),
            "CommandID": "BusinessPayment",
            "Amount": 1200,
            "PartyA": setting("MPESA__PAYOUT_SHORTCODE"),
            "PartyB": "254110000456",
        }
        return self.daraja(B2C, self._queued(payment, "result") | body | changes)

    def status(self, payment, **by):
        body = {
            "Initiator": setting("MPESA__INITIATOR_NAME"),
            "CommandID": "TransactionStatusQuery",
            "PartyA": setting("MPESA__PAYOUT_SHORTCODE"),
            "IdentifierType": "4",
            "Occasion": "check",
        }
        return self.daraja(STATUS, self._queued(payment, "status") | body | by)

    def reverse(self, payment, receipt, **changes):
        body = {
            "Initiator": setting("MPESA__INITIATOR_NAME"),
            "CommandID": "TransactionReversal",
            "TransactionID": receipt,
            "Amount": 450,
            "ReceiverParty": setting("MPESA__SHORTCODE"),
            "RecieverIdentifierType": "11",
        }
        return self.daraja(REVERSAL, self._queued(payment, "result") | body | changes)

    def callback_url(self, payment, purpose):
        return f"{self.public_url}/callbacks/daraja/{payment}/1/{purpose}"

    def received(self, payment, purpose=""):
        """What has reached the receiver for a payment, once the simulators have nothing more to send."""
        self.rest()
        return [
            json.loads(body) for path, _, body in self.posts if payment in path and path.endswith(purpose)
        ]

    def moved(self, payment):
        self.rest()
        return [movement["amountMinor"] for movement in self.control.movements(payment)]

    def rest(self):
        eventually(lambda: self.control.summary()["callbacksToSend"], equals=0)

    def _queued(self, payment, purpose):
        return {
            "SecurityCredential": setting("MPESA__SECURITY_CREDENTIAL"),
            "Remarks": "Wages",
            "ResultURL": self.callback_url(payment, purpose),
            "QueueTimeOutURL": self.callback_url(payment, "timeout"),
        }


def transfer_body(**changes):
    body = {
        "source_account_number_id": setting("INCREASE__SOURCE_ACCOUNT_NUMBER_ID"),
        "amount": 12550,
        "creditor_name": "Acme Supplies",
        "unstructured_remittance_information": "Invoice 1042",
        "external_account_id": "account-001",
    }
    return {name: value for name, value in (body | changes).items() if value is not None}


def _password():
    shortcode, timestamp = setting("MPESA__SHORTCODE"), "20260314101530"
    password = base64.b64encode((shortcode + setting("MPESA__PASSKEY") + timestamp).encode()).decode()
    return {"BusinessShortCode": shortcode, "Password": password, "Timestamp": timestamp}


@contextmanager
def simulated(folder, **variables):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.posts = []
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        variables["PAYONCE_PUBLIC_URL"] = f"http://127.0.0.1:{receiver.server_port}"
        command = [sys.executable, "-m", "payonce.local.simulators", "--port", "0", "--dir", str(folder)]
        environment = os.environ | ENVIRONMENT | variables
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                running = Simulated(process, receiver)
                with running.control, closing(running.http):
                    running.control.configure(result_seconds=0)
                    yield running
            finally:
                process.kill()
                receiver.shutdown()
