"""Owns payments: admits them, submits each once and judges the evidence."""
