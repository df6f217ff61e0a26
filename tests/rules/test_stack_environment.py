"""The settings that a local stack gives to each connector and each process."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr

from payonce.local.environment import applied, process_environment, shared_environment
from payonce.local.processes import PROCESSES
from payonce.local.provider_secrets import secret_fields
from payonce.local.simulators import provider_environment
from payonce.providers.registry import configured_connectors
from payonce.providers.settings import ConnectorSettings, Credential
from payonce.runtime.errors import Fatal

SIMULATOR = "http://127.0.0.1:1"
REAL = "https://provider.invalid"
WAGES = provider_environment(SIMULATOR, "other", connector="wages", provider="mpesa")


def shared(given):
    return shared_environment({"PAYONCE_DATABASE_URL": "dbname=payonce"}, given, SIMULATOR, "secret")


def settings_by_connector(environment):
    with applied(environment):
        return {name: connector.settings for name, connector in configured_connectors().items()}


def test_a_secret_is_found_by_its_type_and_not_by_its_name():
    class Login(BaseModel):
        word: SecretStr

    class Settings(ConnectorSettings):
        colour: Credential | None = None
        short: Annotated[SecretStr, Field(min_length=16)] | None = None
        several: list[SecretBytes] | None = None
        pin: Secret[int] | None = None
        login: Login | None = None
        secret_santa: str = ""

    assert secret_fields(Settings) == {"colour", "short", "several", "pin", "login"}


def test_the_console_gets_every_setting_of_a_connector_except_its_secrets():
    leftovers = {"PAYONCE_REMOVED__API_KEY": "left behind", "PAYONCE_Wages__passkey": "mixed-case"}
    own = {"PAYONCE_KAFKA__SASL_PASSWORD": "kafka"}
    environment = shared(WAGES | leftovers | own)
    console = process_environment(environment, PROCESSES["console"], 1)
    assert not leftovers.keys() & console.keys() and own.items() <= console.items()

    full = settings_by_connector(process_environment(environment, PROCESSES["processor"], 1))
    assert full.keys() == {"increase", "mpesa", "wages"}
    for name, settings in settings_by_connector(console).items():
        secrets = {field: value for field, value in full[name] if isinstance(value, SecretStr)}
        assert secrets and dict(settings) == dict(full[name]) | dict.fromkeys(secrets)
        assert not {secret.get_secret_value() for secret in secrets.values()} & set(console.values())


def test_the_console_logs_in_as_its_own_role_and_gets_no_other_password():
    passwords = {"PAYONCE_ROLE_PASSWORDS__CONSOLE": "its-own", "PAYONCE_ROLE_PASSWORDS__RECOVERY": "other"}
    console = process_environment(shared(passwords), PROCESSES["console"], 1)
    assert console["PAYONCE_DATABASE_URL"] == "dbname=payonce user=payonce_console password=its-own"
    assert not passwords.keys() & console.keys()


def test_a_real_provider_gets_nothing_of_the_simulators():
    environment = shared(WAGES | {"PAYONCE_MPESA__BASE_URL": REAL, "PAYONCE_WAGES__BASE_URL": REAL})
    assert [name for name in environment if name.startswith("PAYONCE_MPESA__")] == ["PAYONCE_MPESA__BASE_URL"]
    assert "PAYONCE_WAGES__REQUESTS_PER_SECOND" not in environment
    assert "PAYONCE_INCREASE__API_KEY" in environment


def test_a_connector_on_loopback_is_fast_unless_the_user_set_its_rate():
    connectors = settings_by_connector(shared(WAGES | {"PAYONCE_MPESA__REQUESTS_PER_SECOND": "5"}))
    rates = {name: settings.requests_per_second for name, settings in connectors.items()}
    assert rates == {"increase": 10_000, "mpesa": 5, "wages": 10_000}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"PAYONCE_WAGES__PROVIDER": "mpessa"}, "No provider called mpessa"),
        ({"PAYONCE_CONNECTORS": "[]"}, 'add "wages" to PAYONCE_CONNECTORS'),
        ({"PAYONCE_CONNECTORS": "wages"}, "should be JSON"),
        ({"PAYONCE_WAGES__BASE_URL": ""}, "set PAYONCE_WAGES__BASE_URL"),
        ({"PAYONCE_MPESA__BASE_URL": "http://[ ::1"}, "PAYONCE_MPESA__BASE_URL"),
        ({"PAYONCE_WAGES__SHORTCODE": "12"}, "PAYONCE_WAGES__SHORTCODE"),
    ],
)
def test_a_mistake_in_a_connectors_settings_is_named(mistake, message):
    with pytest.raises(Fatal, match=message):
        shared(WAGES | mistake)
