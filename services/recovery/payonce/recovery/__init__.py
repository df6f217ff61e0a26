"""Asks about quiet payments and hands the rest to a person."""
