"""Snapshots for the ledger, and its books as an operator sees them."""

import secrets

from tests.support.api import new_id


def snapshot(status, version, payment_id=None, **fields):
    """What the ledger reads of a `payment-status` record."""
    return {
        "paymentId": payment_id or new_id(),
        "version": version,
        "status": status,
        "merchantId": "shop",
        "walletId": "main",
        "kind": "payout",
        "amountMinor": 3000,
        "currency": "USD",
    } | fields


class OperatedWallet:
    """A dollar wallet of a merchant of its own, through the operator API."""

    def __init__(self, http, funds=None):
        self.http = http
        self.names = {"merchantId": f"shop-{secrets.token_hex(4)}", "walletId": "main", "currency": "USD"}
        if funds is not None:
            assert self.post("Wallets").status_code == 201
        if funds:
            assert self.post("Deposits", amount=funds).status_code == 201

    def post(self, route, key=None, **fields):
        headers = {"Idempotency-Key": key or new_id()}
        return self.http.post(f"/api/{route}", json=self.names | fields, headers=headers)

    def close(self):
        whose = {"merchantId": self.names["merchantId"], "currency": "USD"}
        return self.http.post("/api/Wallets/main/close", json=whose)

    def get(self, suffix="", **query):
        whose = {"merchantId": self.names["merchantId"], "currency": "USD"}
        return self.http.get(f"/api/Wallets/main{suffix}", params=whose | query)

    def balances(self, **query):
        """Those that are not zero, by their short names."""
        response = self.get(**query)
        assert response.status_code == 200, response.text
        shown = response.json().items()
        return {
            name.removesuffix("Minor"): value for name, value in shown if name.endswith("Minor") and value
        }

    def snapshot(self, status, version, payment_id=None, **fields):
        return snapshot(status, version, payment_id, **self.names | fields)
