"""Reads the statements that M-Pesa's organisation portal exports."""
