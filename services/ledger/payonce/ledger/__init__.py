"""Wallets and double-entry journals."""
