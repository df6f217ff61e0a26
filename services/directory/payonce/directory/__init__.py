"""Merchants, operators, keys, pauses, webhook endpoints and the audit log."""
