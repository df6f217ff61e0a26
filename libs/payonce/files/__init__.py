"""Reads and writes the CSV and Excel files that people exchange."""
