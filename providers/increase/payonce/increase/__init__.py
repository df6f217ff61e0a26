"""Increase: US dollar payouts over Real-Time Payments, idempotent by key."""
