"""The way to the code that moves money. Only the processor may import this module."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from payonce.increase.provider import Increase
from payonce.increase.submit import IncreaseSubmitter
from payonce.mpesa.provider import Mpesa
from payonce.mpesa.submit import MpesaSubmitter
from payonce.providers.interface import Provider, Submitter
from payonce.providers.registry import open_providers
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings


@asynccontextmanager
async def open_submitters(
    settings: Settings, database: Database
) -> AsyncIterator[Mapping[str, tuple[Provider, Submitter]]]:
    """The configured providers by name, each with its submitter."""
    async with open_providers(settings, database) as providers:
        yield {name: (provider, _submitter(provider)) for name, provider in providers.items()}


def _submitter(provider: Provider) -> Submitter:
    match provider:
        case Increase():
            return IncreaseSubmitter(provider)
        case Mpesa():
            return MpesaSubmitter(provider)
    raise NotImplementedError(f"{provider.capabilities.provider} has no submitter")
