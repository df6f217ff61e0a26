"""The deployment files and their pages name only what exists, and the manual has every setting."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from confluent_kafka import KafkaException, Producer
from pydantic import TypeAdapter

from payonce.local.processes import PROCESSES, ROLES
from payonce.providers.registry import installed_providers
from payonce.providers.settings import ConnectorSettings, variable_prefix
from tests.support import names
from tests.support.names import ROOT

PAGES = [ROOT / "docs" / page for page in ("deployment.md", "azure.md", "settings.md")]
SHIPPED = [
    file
    for file in sorted((ROOT / "deploy").rglob("*"))
    if file.is_file()
    and "checks" not in file.parts
    and not file.name.startswith(".env")
    and file.suffix != ".pyc"
]
TEXT = "\n".join(file.read_text() for file in [*SHIPPED, *PAGES])
OWN_PAGES = {variable_prefix(name): "providers.md" for name in installed_providers()} | {
    "PAYONCE_WEBHOOKS__": "webhooks.md"
}
CONNECTOR_SETTINGS = {name.upper() for name in ConnectorSettings.model_fields}


def rows(page):
    """Each table row's second cell, by each name in its first."""
    table = re.findall(r"^\| (`.*?) \|(.*?)\|", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    return {name: second.strip(" `") for first, second in table for name in re.findall("`(.*?)`", first)}


def librdkafka_knows(variable):
    name = variable.removeprefix("PAYONCE_KAFKA__").lower().replace("_", ".")
    try:
        Producer({name: "", "log_level": 0})
    except KafkaException as error:
        return "No such configuration property" not in str(error)
    return True


def test_every_setting_named_exists():
    known = {
        *names.setting_fields(),
        *names.plain_variables(),
        *(f"PAYONCE_ROLE_PASSWORDS__{role.upper()}" for role in ROLES),
    }
    text = TEXT.replace("PAYONCE_WAGES__", "PAYONCE_MPESA__")  # the examples' further connector
    known |= {f"PAYONCE_{name.upper()}_URL" for name in PROCESSES}
    unknown = set(re.findall(r"PAYONCE_\w*[A-Z]\b", text)) - known
    assert [name for name in unknown if not librdkafka_knows(name)] == []
    assert not librdkafka_knows("PAYONCE_KAFKA__SASL_USER")


def test_every_command_named_exists():
    written = re.findall(r"`payonce ([^`]+)`", TEXT)
    written += [words.replace(",", "") for words in re.findall(r"command: \[(.*)\]", TEXT)]
    assert len(written) > 10
    assert [words for words in written if not names.is_command(words.split())] == []
    for wrong in ("cases lost", "run ledgers", "migrate --now"):
        assert not names.is_command(wrong.split())


def test_bicep_runs_every_process_under_its_role():
    text = (ROOT / "deploy/azure/main.bicep").read_text()
    roles = {name: program.role or "" for name, program in PROCESSES.items()}
    assert dict(re.findall(r"name: '(\w+)', role: '(\w*)'", text)) == roles | {"migrate": "owner"}
    with_secrets = set(re.findall(r"name: '(\w+)', role: .*(?:callbacks|providers).*serves", text))
    assert with_secrets == {name for name, one in PROCESSES.items() if one.needs_provider_secrets}


def test_every_metric_named_exists():
    roles = {f"payonce_{role}" for role in (*ROLES, "owner")}
    assert set(re.findall(r"\bpayonce_\w+", TEXT)) - roles - names.metrics().keys() == set()


def test_queries_use_only_their_metrics_labels():
    (group,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"]
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    for query in [*group["rules"], *(target for panel in panels for target in panel["targets"])]:
        used = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query["expr"])))
        used += re.findall(r'(\w+)[=!]~?=?"', query["expr"])
        for metric in re.findall(r"payonce_\w+", query["expr"]):
            assert set(used) <= names.metrics()[metric], query["expr"]


def test_the_settings_page_has_every_setting_and_no_other():
    own = {name for name in names.setting_fields() if not name.startswith(tuple(OWN_PAGES))}
    expected = own | {name for name in names.plain_variables() if not name.endswith("_URL")}
    listed = {name.removesuffix("__<SERVICE>") for name in rows("settings.md")}
    process_urls = {f"PAYONCE_{name.upper()}_URL" for name in (*PROCESSES, "<PROCESS>")}  # they share one row
    assert listed - process_urls == expected - process_urls


def test_the_settings_page_gives_the_true_defaults():
    fields = names.setting_fields()
    for name, written in rows("settings.md").items():
        if field := fields.get(name):
            value = json.loads(written) if written.startswith("[") else written
            default = TypeAdapter(field.annotation).validate_python(value) if written else None
            actual = field.get_default(call_default_factory=True)
            assert default == (None if field.is_required() or actual == "" else actual), name


@pytest.mark.parametrize("prefix", OWN_PAGES)
def test_the_other_settings_are_on_their_own_pages(prefix):
    own = {name.removeprefix(prefix) for name in names.setting_fields() if name.startswith(prefix)}
    assert own
    assert own - CONNECTOR_SETTINGS <= rows(OWN_PAGES[prefix]).keys()


def test_the_settings_of_every_connector_are_on_the_connectors_page():
    assert CONNECTOR_SETTINGS - rows("connectors.md").keys() == set()


def test_the_acls_print_as_commands_with_the_prefix_and_the_principal():
    printed = subprocess.check_output(
        [sys.executable, ROOT / "deploy/kafka/acls.py", "--principal", "User:CN={} svc"],
        env={"PAYONCE_KAFKA__BOOTSTRAP_SERVERS": "unused", "PAYONCE_KAFKA__PREFIX": "acme."},
        text=True,
    )
    assert (
        "kafka-acls.sh \"$@\" --add --allow-principal 'User:CN=ingest svc' --operation Write "
        "--transactional-id acme.payonce-ingest- --resource-pattern-type prefixed"
    ) in printed.splitlines()
