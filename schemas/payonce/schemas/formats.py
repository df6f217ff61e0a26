"""The version of what Payonce stores, and the record that stops an older release from using it."""

from typing import Literal

from payonce.schemas.base import Model

# Raise this number when an older copy could misread a new record. Also add a migration that raises it in
# `require_format`.
FORMAT = 2

# Half of the largest record that a Kafka topic accepts by default. Every record that Payonce writes is
# smaller than this.
MAX_RECORD_BYTES = 500_000

# A Kafka header on each record that `payonce rebuild-topics` writes.
REBUILT = "payonce-rebuilt"


class Upgraded(Model):
    """The processor writes this once on `payment-status` after an upgrade.

    An older release stops when it reads it. Without it, that release could be started on a backup from
    before the upgrade, and would judge the newer records by its own rules.
    """

    schema_version: int
    type: Literal["payonce.upgraded"]
