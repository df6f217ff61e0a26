"""A simulator of Increase. It imports nothing from the adapter, so it cannot share its mistakes."""
