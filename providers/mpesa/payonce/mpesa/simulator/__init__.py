"""A simulator of Safaricom's Daraja. It imports nothing from the adapter, so it cannot share its mistakes."""
