"""Tells merchants each outcome, at the endpoints that they register."""
