"""What `GET /api/Merchant` tells a merchant about the payouts that it can make. There is no I/O here."""

from collections.abc import Collection
from typing import Annotated

from pydantic import Field

from payonce.providers.interface import AnyConnector, Limits
from payonce.schemas.base import Model
from payonce.schemas.ids import MAIN_POOL
from payonce.schemas.requests import Kind


class PayoutConnector(Model):
    name: str
    provider: str
    pool: str
    limits_minor: dict[str, Limits] = Field(description="The limits of one payout, by currency")


class MerchantView(Model):
    merchant_id: str
    payout_limits_minor: dict[str, Annotated[list[int], Field(min_length=2, max_length=2)]] = Field(
        description="By currency, the least and the most that any of the connectors pays in one payout"
    )
    payout_connectors: list[PayoutConnector] | None = Field(
        description="The connectors in the pools of your wallets. It is null while the database is away."
    )


def merchant_view(
    merchant_id: str, connectors: Collection[AnyConnector], pools: Collection[str] | None
) -> MerchantView:
    """`pools` are those in which the merchant has a wallet, or None if they cannot be read."""
    # A merchant's first wallet is in the main pool by default, so one without a wallet gets its limits.
    payers = _payout_connectors(connectors, pools or [MAIN_POOL])
    ranges: dict[str, list[int]] = {}
    for payer in payers:
        for currency, limits in payer.limits_minor.items():
            least, most = ranges.get(currency, (limits.least, limits.most))
            ranges[currency] = [min(least, limits.least), max(most, limits.most)]
    shown = None if pools is None else [payer for payer in payers if payer.pool in pools]
    return MerchantView(merchant_id=merchant_id, payout_limits_minor=ranges, payout_connectors=shown)


def _payout_connectors(connectors: Collection[AnyConnector], pools: Collection[str]) -> list[PayoutConnector]:
    return [
        PayoutConnector(name=one.name, provider=one.provider, pool=one.pool, limits_minor=limits)
        for one in connectors
        if one.pool in pools and (limits := _payout_limits(one, connectors))
    ]


def _payout_limits(connector: AnyConnector, connectors: Collection[AnyConnector]) -> dict[str, Limits]:
    """Admission never chooses a connector without settings if one with settings pays the same currency."""
    preferred = [] if connector.configured else [one for one in connectors if one.configured]
    taken = {currency for one in preferred if one.pool == connector.pool for currency in _pays(one)}
    return {currency: limits for currency, limits in _pays(connector).items() if currency not in taken}


def _pays(connector: AnyConnector) -> dict[str, Limits]:
    return {
        currency: kinds[Kind.PAYOUT] for currency, kinds in connector.limits.items() if Kind.PAYOUT in kinds
    }
