"""The providers of this deployment, as its settings describe them. Nothing here can submit."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from payonce.increase import capabilities as increase
from payonce.increase.provider import Increase
from payonce.increase.webhooks import IncreaseWebhooks
from payonce.mpesa import capabilities as mpesa
from payonce.mpesa.callbacks import CALLBACK_NAME, MpesaCallbacks
from payonce.mpesa.provider import Mpesa
from payonce.providers.interface import CallbackReader, Capabilities, Provider
from payonce.providers.settings import IncreaseSettings, MpesaSettings
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings, load


def _offers() -> list[tuple[Capabilities, bool]]:
    bank, wallet = load(IncreaseSettings), load(MpesaSettings)
    return [
        (increase.capabilities(bank), bank.base_url is not None),
        (mpesa.capabilities(wallet), wallet.base_url is not None),
    ]


def all_capabilities() -> Mapping[str, Capabilities]:
    """By currency, configured or not. It reads the environment, so call it once."""
    return {offer.currency: offer for offer, _ in _offers()}


def configured_capabilities() -> Mapping[str, Capabilities]:
    """By currency, for the providers that have a BASE_URL."""
    return {offer.currency: offer for offer, configured in _offers() if configured}


def callback_readers() -> Mapping[str, CallbackReader]:
    """By the NAME in `/callbacks/NAME/...`. Increase can do without its webhooks; M-Pesa cannot."""
    bank, wallet = load(IncreaseSettings), load(MpesaSettings)
    readers: dict[str, CallbackReader] = {}
    if bank.webhook_secret:
        readers[increase.NAME] = IncreaseWebhooks(bank.webhook_secret.get_secret_value())
    if wallet.base_url or wallet.callback_secret:
        readers[CALLBACK_NAME] = MpesaCallbacks(wallet)
    return readers


@asynccontextmanager
async def open_providers(settings: Settings, database: Database) -> AsyncIterator[Mapping[str, Provider]]:
    """The configured providers by name. Raises Fatal, naming the variable, if a credential is missing."""
    bank, wallet = load(IncreaseSettings), load(MpesaSettings)
    providers: dict[str, Provider] = {}
    async with AsyncExitStack() as stack:
        if bank.base_url:
            providers[increase.NAME] = await stack.enter_async_context(Increase(bank, settings))
        if wallet.base_url:
            providers[mpesa.NAME] = await stack.enter_async_context(Mpesa(wallet, settings, database))
        yield providers
