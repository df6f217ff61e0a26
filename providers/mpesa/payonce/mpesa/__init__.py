"""M-Pesa through Safaricom's Daraja API: collections, payouts and refunds in shillings. Never idempotent."""
