"""The M-Pesa plug-in. It makes collections, payouts and refunds through Safaricom's Daraja API.

Daraja is not idempotent, so a request that is sent again may move money again.
"""
