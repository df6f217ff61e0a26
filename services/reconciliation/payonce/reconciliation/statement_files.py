"""Reads a statement file with its provider's reader, and works out which connectors it belongs to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any

from payonce.providers.registry import Connectors
from payonce.providers.statements import Statement, StatementReader
from payonce.runtime.errors import Fatal
from payonce.schemas.requests import Kind

Reader = StatementReader[Any]


@dataclass(frozen=True)
class ConnectorStatement:
    """A statement, with the connectors whose payments it is compared with."""

    statement: Statement
    reader: Reader  # that of the first connector in `kinds`
    # The kinds of payment that it must list, by connector. There are several only if they share the account.
    kinds: Mapping[str, Collection[Kind]]


def statement_readers(connectors: Connectors) -> dict[str, Reader]:
    """A reader for each connector whose provider has statements, by the connector's name."""
    return {
        name: resolve_name(connector.statement_reader_class)(connector)
        for name, connector in connectors.items()
        if connector.statement_reader_class
    }


def read_statements(
    content: bytes, name: str, connectors: Connectors, chosen: str | None = None
) -> list[ConnectorStatement]:
    """Reads one file, and blocks while it does. `chosen` is the connector that the operator says it is of.

    Raises Fatal if the file cannot be read, if it is for another account, or if its connector is in doubt.
    """
    readers = statement_readers(connectors)
    if not readers:
        raise Fatal(f"{name} cannot be read, because no connector's provider has statements.")
    if chosen is not None and chosen not in readers:
        raise Fatal(f"No connector called {chosen} has statements. Choose from: {', '.join(readers)}.")

    @cache
    def read_as(reader: Reader) -> Sequence[Statement]:
        provider, pool = reader.connector.provider, reader.connector.pool
        in_pool = [one for one in _of_provider(provider, readers) if one.connector.pool == pool]
        return reader.read(content, name, {account for one in in_pool for account in one.accounts()})

    # One reader of each provider is enough to learn whose format this is, and which account it names.
    to_try = (
        [readers[chosen]] if chosen else {one.connector.provider: one for one in readers.values()}.values()
    )
    able, errors = [], {}
    for reader in to_try:
        try:
            if not read_as(reader):
                raise Fatal(f"{name} has no statement in it.")
            able.append(reader)
        except Fatal as error:
            errors[reader.connector.title] = error
    if len(able) > 1:
        raise _choice_needed(
            name, [one for it in able for one in _of_provider(it.connector.provider, readers)]
        )
    if not able:
        explained = " ".join(f"As a statement from {title}: {error}" for title, error in errors.items())
        raise errors.popitem()[1] if len(errors) == 1 else Fatal(explained)

    found = []
    for index, statement in enumerate(read_as(able[0])):
        choices = _of_provider(able[0].connector.provider, readers)
        owners = _owners(statement, choices, readers[chosen] if chosen else None)
        # Which rows are own moves depends on the pool, so the statement's own connector reads it again.
        statement = read_as(owners[0])[index]
        kinds = {one.connector.name: _kinds_listed(statement, one) for one in owners}
        found.append(ConnectorStatement(statement, owners[0], kinds))
    return found


def _owners(statement: Statement, readers: Sequence[Reader], chosen: Reader | None) -> list[Reader]:
    """Returns the readers of the statement's connectors. `readers` are all those of its provider.

    Connectors that use one account share its statement. Otherwise each would report the other's lines as
    unexplained, or could take one of them for a payment of its own.
    """
    account = statement.account
    if chosen is None and len(readers) == 1:
        chosen = readers[0]
    if account is None:
        if chosen is None:
            raise _choice_needed(statement.name, readers)
        possible = _accounts_in_use(chosen)
        return [chosen, *(one for one in readers if one is not chosen and possible & _accounts_in_use(one))]

    # A connector may have an account in its settings and not use it, such as its head office's.
    users = [one for one in readers if account in _accounts_in_use(one)]
    knowing = [one for one in readers if account in one.accounts()]
    if chosen is None:
        if not knowing:
            raise _unknown_account(statement.name, account, readers)
        if not users and len(knowing) > 1:
            raise _choice_needed(statement.name, knowing)
        return users or knowing
    if knowing and chosen not in knowing:
        names = " and ".join(one.connector.name for one in knowing)
        raise Fatal(f"{statement.name} is a statement of {names}, and not of {chosen.connector.name}.")
    # A command may be run with no account in its settings. Then there is nothing to check the file against.
    if not knowing and chosen.accounts():
        raise _unknown_account(statement.name, account, [chosen])
    return [chosen, *(one for one in users if one is not chosen)]


def _of_provider(provider: str, readers: Mapping[str, Reader]) -> list[Reader]:
    return [reader for reader in readers.values() if reader.connector.provider == provider]


def _accounts_in_use(reader: Reader) -> set[str]:
    """Leaves out an account that is only for kinds of payment that the connector does not take."""
    taken = reader.connector.settings.kinds
    return {account for account, kinds in reader.accounts().items() if not taken.isdisjoint(kinds)}


def _kinds_listed(statement: Statement, reader: Reader) -> Collection[Kind]:
    if statement.account is None or not statement.lists_payments:
        return frozenset()
    return {
        kind
        for kind in reader.accounts().get(statement.account, ())
        if kind in reader.connector.settings.kinds
    }


def _choice_needed(name: str, readers: Sequence[Reader]) -> Fatal:
    names = " or ".join(reader.connector.name for reader in readers)
    return Fatal(
        f"{name} could be a statement of {names}. "
        "Choose its connector on the upload page, or with --connector."
    )


def _unknown_account(name: str, account: str, readers: Sequence[Reader]) -> Fatal:
    reasons = " ".join(f"{name} is for {reader.explain_unknown_account(account)}" for reader in readers)
    return Fatal(f"{reasons} Export the statement of one of this deployment's accounts.")
