"""The errors that the runtime raises, grouped by what the caller should do.

Outage        Wait and try again. The input is not the cause.
Fatal         Stop the process. A person must change something.
  TopicsLost  A Fatal that `payonce rebuild-topics` fixes.

Any other exception is a bug, and also stops the process.
"""


class Outage(Exception):
    """Postgres, Kafka or a provider is unavailable, or another copy won a race. A retry may succeed."""


class Fatal(Exception):
    """Continuing could lose or repeat a payment. The message says what to change."""


class TopicsLost(Fatal):
    """Kafka no longer has topics, or records, that the database was built from."""
