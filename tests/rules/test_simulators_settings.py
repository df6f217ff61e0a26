"""The settings that the simulators make up, and what a simulator may import."""

import ast
from pathlib import Path

import pytest

from payonce.local.environment import applied
from payonce.local.simulators import provider_environment
from payonce.providers.registry import configured_connectors
from payonce.runtime.errors import Fatal
from payonce.simulation.installed import connectors_to_play

URL = "http://127.0.0.1:8900"
USUAL = provider_environment(URL, "secret")


def further(name, provider="mpesa"):
    return provider_environment(URL, "secret", connector=name, provider=provider)


def test_a_released_stacks_secret_still_gives_the_same_accounts():
    assert USUAL["PAYONCE_INCREASE__SOURCE_ACCOUNT_NUMBER_ID"] == "account_number_35ab196358030098e70d"
    assert USUAL["PAYONCE_MPESA__CALLBACK_SECRET"].startswith("f1e0923e9489c976")
    assert (USUAL["PAYONCE_MPESA__SHORTCODE"], USUAL["PAYONCE_MPESA__PAYOUT_SHORTCODE"]) == (
        "174379",
        "600111",
    )


@pytest.mark.parametrize("provider", ["mpesa", "increase"])
def test_a_further_connector_shares_no_credential_or_account(provider):
    wages, rent = further("wages", provider), further("rent", provider)
    shared = set(wages.values()) & {*USUAL.values(), *rent.values()}
    assert shared <= {URL, provider, "simulator"}
    with applied(USUAL | wages):
        assert configured_connectors()["wages"].provider == provider
        assert [one.name for one in connectors_to_play()] == ["increase", "mpesa"]
        assert [one.name for one in connectors_to_play("wages")] == ["wages"]


@pytest.mark.parametrize(
    ("connector", "provider", "words"),
    [
        ("wages", None, "increase, mpesa"),
        (None, "mpesa", "connector's name"),
        ("wages", "mpeas", "increase, mpesa"),
        ("mpesa", "mpesa", "provider's name"),
        ("My wages", "mpesa", "pattern"),
    ],
)
def test_a_further_connector_needs_a_name_and_a_provider(connector, provider, words):
    with pytest.raises(ValueError, match=words):
        provider_environment(URL, "secret", connector=connector, provider=provider)


@pytest.mark.parametrize(("name", "words"), [(None, "BASE_URL"), ("wages", "PAYONCE_WAGES__PROVIDER")])
def test_with_nothing_to_play_the_error_names_the_setting(name, words):
    with applied({}), pytest.raises(Fatal, match=words):
        connectors_to_play(name)


def test_no_simulator_imports_its_adapter():
    files = list(Path(__file__).parents[2].glob("providers/*/payonce/*/simulator/*.py"))
    assert files
    for file in files:
        package = f"payonce.{file.parents[1].name}"
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                adapters_code = (package, "payonce.providers")
                allowed = (f"{package}.simulator", "payonce.providers.interface")
                assert not node.module.startswith(adapters_code) or node.module.startswith(allowed), file
