"""Loads the code that moves money. Only the processor may import this module."""

from pkgutil import resolve_name

from payonce.providers.interface import Session, Submitter


def submitter_of(session: Session) -> Submitter:
    submitter: Submitter = resolve_name(session.connector.submitter_class)(session)
    return submitter
