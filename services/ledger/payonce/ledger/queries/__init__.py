"""Queries over the views that the ledger publishes. Other services may import this package."""
