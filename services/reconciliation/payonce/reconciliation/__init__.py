"""Compares the topics, the payments, the books and the providers' records."""

from payonce.reconciliation.applying import Applying
from payonce.reconciliation.report import Applied, Coverage, Difference, LastRun, OwnMove, Report
from payonce.reconciliation.run import last_run, reconcile
from payonce.reconciliation.statement_files import ConnectorStatement, read_statements, statement_readers

__all__ = [
    "Applied",
    "Applying",
    "ConnectorStatement",
    "Coverage",
    "Difference",
    "LastRun",
    "OwnMove",
    "Report",
    "last_run",
    "read_statements",
    "reconcile",
    "statement_readers",
]
