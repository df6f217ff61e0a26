"""The ways in which the runtime's work can go wrong, by what the caller should do.

Outage  wait and try again; the input is not at fault
Fatal   stop the process; a person must change something
Any other exception is a bug, and also stops the process.
"""


class Outage(Exception):
    """A store is away, or a race was lost. The same work may succeed later."""


class Fatal(Exception):
    """Going on could lose or repeat a payment. The message says what to change."""
