"""A provider is used only when chosen, and a missing credential stops the process at its start."""

import pytest

from payonce.local.simulators import provider_environment
from payonce.providers.registry import callback_readers, configured_connectors, open_sessions
from payonce.providers.submit import submitter_of
from payonce.runtime.errors import Fatal
from payonce.runtime.settings import Settings

ENVIRONMENT = provider_environment("http://127.0.0.1", "test") | {"PAYONCE_PUBLIC_URL": "http://127.0.0.1"}
OPTIONAL = {"BASE_URL", "WEBHOOK_SECRET", "PAYOUT_SHORTCODE", "REQUESTS_PER_SECOND"}


def configure(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return Settings(database_url="dbname=unused", kafka={"bootstrap_servers": "unused"})


async def test_nothing_is_configured_by_default(monkeypatch):
    async with open_sessions(configure(monkeypatch, {}), None) as providers:
        assert (providers, configured_connectors(), callback_readers()) == ({}, {}, {})


@pytest.mark.parametrize("missing", [name for name in ENVIRONMENT if name.split("__")[-1] not in OPTIONAL])
async def test_a_missing_credential_is_named(monkeypatch, missing):
    settings = configure(monkeypatch, ENVIRONMENT | {missing: ""})
    with pytest.raises(Fatal, match=f"Set {missing}:"):
        async with open_sessions(settings, None) as sessions:
            list(map(submitter_of, sessions.values()))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PAYONCE_INCREASE__BASE_URL", "bank.invalid"),
        ("PAYONCE_INCREASE__API_KEY", "two words"),
        ("PAYONCE_MPESA__CALLBACK_SECRET", "guessable"),
        ("PAYONCE_MPESA__SHORTCODE", "17 4379"),
        ("PAYONCE_PUBLIC_URL", "https://pay.invalid/?token=1"),
    ],
)
async def test_a_malformed_setting_is_named_and_not_shown(monkeypatch, name, value):
    settings = configure(monkeypatch, ENVIRONMENT | {name: value})
    with pytest.raises(Fatal, match=name) as stop:
        async with open_sessions(settings, None) as sessions:
            list(map(submitter_of, sessions.values()))
    assert value not in str(stop.value)


async def test_a_shop_that_only_collects_needs_no_initiator(monkeypatch):
    unset = {"PAYONCE_MPESA__INITIATOR_NAME": "", "PAYONCE_MPESA__SECURITY_CREDENTIAL": ""}
    settings = configure(monkeypatch, ENVIRONMENT | unset | {"PAYONCE_MPESA__KINDS": '["collection"]'})
    async with open_sessions(settings, None) as sessions:
        assert list(sessions["mpesa"].connector.limits["KES"]) == ["collection"]


def test_taking_payments_and_callbacks_needs_no_credential_that_can_spend(monkeypatch):
    public = ("BASE_URL", "WEBHOOK_SECRET", "CALLBACK_SECRET")
    configure(monkeypatch, {name: value for name, value in ENVIRONMENT.items() if name.endswith(public)})
    assert set(callback_readers()) == {"increase", "daraja"}
    assert set(configured_connectors()) == {"increase", "mpesa"}
    monkeypatch.delenv("PAYONCE_MPESA__CALLBACK_SECRET")
    with pytest.raises(Fatal, match="PAYONCE_MPESA__CALLBACK_SECRET"):
        callback_readers()
