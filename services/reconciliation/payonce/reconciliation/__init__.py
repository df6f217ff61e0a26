"""Compares the topics, the payments, the books and the providers' records."""

from payonce.reconciliation.applying import Applying
from payonce.reconciliation.report import Applied, Coverage, Difference, LastRun, OwnMove, Report
from payonce.reconciliation.run import last_run, reconcile
from payonce.reconciliation.shortcodes import StatementSettings
from payonce.reconciliation.statement import Statement, read_statement

__all__ = [
    "Applied",
    "Applying",
    "Coverage",
    "Difference",
    "LastRun",
    "OwnMove",
    "Report",
    "Statement",
    "StatementSettings",
    "last_run",
    "read_statement",
    "reconcile",
]
