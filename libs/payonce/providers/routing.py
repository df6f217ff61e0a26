"""Chooses a request's connector, and checks that the connector can take it. Every entrance uses this."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from payonce.providers.interface import AnyConnector, InvalidPayment
from payonce.schemas.money import format_minor
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested


def choose_connector(
    request: PaymentRequested, connectors: Iterable[AnyConnector], pool: str
) -> AnyConnector:
    """The one connector in the wallet's pool that takes this currency and kind. Raises InvalidPayment.

    The amount and the account never choose. Otherwise a typo could send money through another provider.
    """
    fitting = fitting_connectors(request, connectors, pool)
    if len(fitting) > 1:
        names = " or ".join(connector.name for connector in fitting)
        detail = f"Several connectors take a {request.kind} in {request.currency}. Name one: {names}."
        raise InvalidPayment("connector_required", "connector", detail)
    return fitting[0]


def fitting_connectors(
    request: PaymentRequested, connectors: Iterable[AnyConnector], pool: str | None
) -> Sequence[AnyConnector]:
    """Returns at least one, or raises InvalidPayment. Pass no pool if the wallet's pool is not known."""
    return _fitting(request.currency, request.kind, request.connector, tuple(connectors), pool)


@lru_cache(maxsize=256)
def _fitting(
    currency: str, kind: Kind, named: str | None, connectors: Sequence[AnyConnector], pool: str | None
) -> Sequence[AnyConnector]:
    usable = [connector for connector in connectors if pool in (None, connector.pool)]
    place = f" in this wallet's pool, {pool}" if pool else ""
    if named:
        # A merchant is told only of its own pool's connectors.
        choices = f" Choose from: {_listed(one.name for one in usable)}." if pool else ""
        usable = [connector for connector in usable if connector.name == named]
        if not usable:
            detail = f"There is no connector called {named}{place}.{choices}"
            raise InvalidPayment("unknown_connector", "connector", detail)

    in_currency = [connector for connector in usable if currency in connector.limits]
    if not in_currency:
        supported = _listed(code for connector in usable for code in connector.limits)
        subject = f"The connector {named} does not take" if named else None
        problem = f"{subject} {currency}" if subject else f"No provider takes {currency}{place}"
        raise InvalidPayment("unsupported_currency", "currency", f"{problem}. Supported: {supported}.")
    fitting = [connector for connector in in_currency if kind in connector.limits[currency]]
    if not fitting:
        supported = _listed(one for connector in in_currency for one in connector.limits[currency])
        raise InvalidPayment(
            "unsupported_kind", "kind", f"A {kind} in {currency} is not supported. Supported: {supported}."
        )
    return [connector for connector in fitting if connector.configured] or fitting


def check(request: PaymentRequested, connector: AnyConnector) -> PaymentRequested:
    """Returns the request with its counterparty in normal spelling. The connector must be a fitting one.

    Raises InvalidPayment, whose message never repeats the account.
    """
    currency, kind, amount_minor = request.currency, request.kind, request.amount_minor
    limits = connector.limits[currency][kind]
    if (request.refund_of is None) == (kind is Kind.REFUND):
        raise InvalidPayment(
            "invalid_refund_of", "refundOf", "A refund names its collection in refundOf; no other kind may."
        )
    if amount_minor % limits.step:
        detail = (
            f"The amount must be a multiple of {format_minor(limits.step, currency)}; it is never rounded."
        )
        raise InvalidPayment("fractional_amount", "amountMinor", detail)
    if not limits.least <= amount_minor <= limits.most:
        least, most = format_minor(limits.least, currency), format_minor(limits.most, currency)
        raise InvalidPayment(
            "amount_out_of_range", "amountMinor", f"A {kind} must be from {least} to {most}."
        )

    counterparty = normal_counterparty(request, connector)
    if counterparty is request.counterparty:
        return request
    return request.model_copy(update={"counterparty": counterparty})


def normal_counterparty(request: PaymentRequested, connector: AnyConnector) -> Counterparty:
    """If a plug-in has a bug, only this request is refused. Otherwise one record could stop the processor."""
    try:
        return connector.read_counterparty(request)
    except InvalidPayment:
        raise
    except Exception as error:
        # We give only the error's name, because its text may quote the account.
        detail = f"The plug-in of {connector.name} failed on this account, with {type(error).__name__}."
        raise InvalidPayment("invalid_account", "counterparty.account", detail) from None


def route(
    request: PaymentRequested, connectors: Iterable[AnyConnector], pool: str | None
) -> tuple[PaymentRequested, AnyConnector]:
    """Chooses and checks. If the pool is not known, it passes a request that any connector could take."""
    if pool:
        connector = choose_connector(request, connectors, pool)
        return check(request, connector), connector
    errors = []
    for connector in fitting_connectors(request, connectors, None):
        try:
            return check(request, connector), connector
        except InvalidPayment as error:
            errors.append(error)
    raise errors[0]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names))) or "none"
