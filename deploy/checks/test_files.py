"""`make check-deploy`: checks the deployment files with their own tools, without a cluster."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from payonce.console.service import PAGES
from payonce.local.downloads import cached, from_conda_forge
from payonce.local.environment import applied
from payonce.local.processes import PROCESSES
from payonce.local.provider_secrets import secret_fields
from payonce.providers.registry import configured_connectors, installed_providers
from payonce.providers.settings import variable_prefix
from payonce.runtime.settings import ProcessSettings, Settings, load

DEPLOY = Path(__file__).parents[1]
PACKAGES = {
    "actionlint": ("actionlint", "1"),
    "bicep": ("bicep", "0"),
    "docker-compose": ("docker-compose", "5"),
    "helm": ("kubernetes-helm", "4"),
}
CHART = ("helm/payonce", "--values", "helm/example-values.yaml")

pytestmark = pytest.mark.timeout(900)  # the first run downloads the tools


def unpack_promtool(folder):
    """conda-forge has no promtool. This only unpacks Debian's package, since installing starts a server."""
    assert shutil.which("apt-get"), "Put promtool on PATH."
    apart = subprocess.run(["apt-cache", "show", "promtool"], capture_output=True).stdout
    subprocess.run(["apt-get", "download", "promtool" if apart else "prometheus"], cwd=folder, check=True)
    subprocess.run(["dpkg", "--extract", next(folder.glob("*.deb")), folder], check=True)


def attempt(tool, *arguments, **variables):
    if tool == "promtool":
        program = shutil.which(tool) or cached(tool, unpack_promtool) / "usr/bin" / tool
    else:
        program = from_conda_forge(*PACKAGES[tool]) / "bin" / tool
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PAYONCE_")}
    return subprocess.run(
        [program, *arguments], cwd=DEPLOY, env=environment | variables, capture_output=True, text=True
    )


def run(tool, *arguments, **variables):
    finished = attempt(tool, *arguments, **variables)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def render(*options):
    documents = yaml.safe_load_all(run("helm", "template", "pay", *CHART, *options).stdout)
    return {(one["kind"], one["metadata"]["name"]): one for one in documents if one}


def test_the_chart_passes_lint():
    run("helm", "lint", "--strict", *CHART)


@pytest.mark.parametrize("kubernetes", ["1.32", "1.36"])
def test_the_manifests_fit_the_kubernetes_schemas(kubernetes):
    manifests = render()
    kinds = {"Deployment", "Service", "PodDisruptionBudget", "HorizontalPodAutoscaler", "Job", "Ingress"}
    assert {kind for kind, _ in manifests} == kinds
    for manifest in manifests.values():
        kubernetes_validate.validate(manifest, kubernetes, strict=True)

    manifests["Deployment", "pay-ingest"]["spec"]["replica"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifests["Deployment", "pay-ingest"], kubernetes, strict=True)


def test_each_process_has_a_deployment_whose_settings_load():
    manifests = render()
    for name in PROCESSES:
        (container,) = manifests["Deployment", f"pay-{name}"]["spec"]["template"]["spec"]["containers"]
        assert container["args"] == ["run", name]
        variables = {one["name"]: one["value"] for one in container["env"]}
        with applied(variables | {"PAYONCE_DATABASE_URL": "dbname=payonce"}):
            assert load(Settings).recovery_schedule_seconds == [30, 60, 300, 1800]
            assert configured_connectors()["wages"].settings.shortcode == "600200"


def test_the_chart_gives_provider_secrets_only_to_the_processes_that_need_them():
    manifests = render()
    for name, program in PROCESSES.items():
        _, volume = manifests["Deployment", f"pay-{name}"]["spec"]["template"]["spec"]["volumes"]
        mounted = {source["secret"]["name"] for source in volume["projected"]["sources"]}
        assert (mounted != {f"payonce-{name}"}) == program.needs_provider_secrets, name


def test_the_consoles_ingress_is_optional_and_publishes_its_pages_and_nothing_else():
    assert ("Ingress", "pay-console") not in render("--set", "consoleIngress.host=")
    (rule,) = render()["Ingress", "pay-console"]["spec"]["rules"]
    paths = rule["http"]["paths"]
    pages = {"/" + route.path.split("/")[1] for module in PAGES for route in module.router.routes}
    assert {one["path"]: one["pathType"] for one in paths} == {
        page: "Exact" if page == "/" else "Prefix" for page in (*pages, "/static")
    }
    assert {one["backend"]["service"]["name"] for one in paths} == {"pay-console"}


@pytest.mark.parametrize("change", ["imageTag=next", "replicas=0", "settings.PAYONCE_LOG_LEVEL=debug"])
def test_one_process_changes_alone(change):
    before, after = render(), render("--set", f"processes.recovery.{change}")
    assert [key for key in before if before[key] != after[key]] == [("Deployment", "pay-recovery")]


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("settings.PAYONCE_KAFKA__BOOTSTRAP_SERVERS=", "BOOTSTRAP_SERVERS"),
        ("processes.procesor.replicas=1", "procesor"),
        ("processes.ledger.replica=1", "replica"),
    ],
)
def test_the_chart_names_a_mistake(mistake, named):
    refused = attempt("helm", "template", *CHART, "--set", mistake)
    assert refused.returncode != 0
    assert named in refused.stderr


def test_ingest_alone_gets_traffic_while_kafka_is_away():
    manifests = render()
    for name in PROCESSES:
        (container,) = manifests["Deployment", f"pay-{name}"]["spec"]["template"]["spec"]["containers"]
        path = container["readinessProbe"]["httpGet"]["path"]
        assert path == ("/readyz/traffic" if name == "ingest" else "/readyz")


def bicep(command, file):
    secrets = ["DATABASE_PASSWORDS", "KAFKA_PASSWORDS", "CALLBACK_SECRETS", "PROVIDER_SECRETS"]
    variables = dict.fromkeys(secrets, "{}") | {
        "CONDA_PREFIX": str(from_conda_forge(*PACKAGES["bicep"])),
        # It is built for .NET 8, and its package brings a later one.
        "DOTNET_ROOT": str(from_conda_forge("dotnet-runtime", "8") / "lib/dotnet"),
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
    }
    built = run("bicep", command, "--stdout", file, **variables)
    assert built.stderr == ""  # a property that Azure does not have is only a warning
    return built.stdout


def test_bicep_builds_with_a_fixed_outgoing_address():
    template = bicep("build", "azure/main.bicep")
    assert "Microsoft.Network/natGateways" in template
    assert "outgoingAddresses" in json.loads(template)["outputs"]
    assert '"probePath": "/readyz/traffic"' in template


@pytest.mark.parametrize("more", ["", ", saslMechanism: 'PLAIN', users: { ingest: 'AN-API-KEY' }"])
def test_bicep_takes_the_example_and_a_managed_kafka(tmp_path, more):
    example = shutil.copytree(DEPLOY / "azure", tmp_path / "azure") / "example.bicepparam"
    assert "partitions: 8" in example.read_text()
    example.write_text(example.read_text().replace("partitions: 8", "partitions: 8" + more))
    bicep("build-params", example)


def test_each_alert_fires_when_it_should():
    run("promtool", "check", "config", "prometheus/prometheus.yml")
    run("promtool", "test", "rules", "prometheus/alerts.test.yaml")
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert set(job["static_configs"][0]["targets"]) == {f"{name}:8080" for name in PROCESSES}
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]
    cases = yaml.safe_load((DEPLOY / "prometheus/alerts.test.yaml").read_text())["tests"]
    tested = {check["alertname"] for case in cases for check in case["alert_rule_test"]}
    assert tested == {rule["alert"] for rule in group["rules"]}


def test_the_dashboards_queries_parse(tmp_path):
    panels = yaml.safe_load((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_compose_gives_each_process_settings_that_load(tmp_path):
    assert attempt("docker-compose", "--env-file", "example.env", "config").returncode != 0
    filled = (DEPLOY / "example.env").read_text().replace("PASSWORD=\n", "PASSWORD=example\n")
    (tmp_path / "env").write_text(filled)
    config = run("docker-compose", "--env-file", tmp_path / "env", "--profile", "charts", "config")
    services = yaml.safe_load(config.stdout)["services"]
    for name, program in PROCESSES.items():
        assert services[name]["command"] == ["run", name]
        with applied(services[name]["environment"]):
            settings = load(Settings if program.role else ProcessSettings)
        if program.role:
            assert f"//payonce_{program.role}@" in settings.database_url.get_secret_value()
    mounts = [volume for service in services.values() for volume in service.get("volumes", [])]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")


def test_compose_passes_on_any_connectors_settings_and_keeps_secrets_from_the_console(tmp_path):
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env*"))
    builtin, secret = {}, {"PAYONCE_BANK__HOOK_KEY", "PAYONCE_BANK__TOKEN"}
    for name, provider in installed_providers().items():
        fields = provider.settings_class.model_fields.keys() - {"provider"}
        builtin |= {variable_prefix(name) + field.upper(): f"{field}$1" for field in fields}
        secret |= {variable_prefix(name) + field.upper() for field in secret_fields(provider.settings_class)}
    passwords = (DEPLOY / "example.env").read_text().replace("PASSWORD=\n", "PASSWORD=example\n")
    (folder / ".env").write_text(passwords + "".join(f"{name}='{text}'\n" for name, text in builtin.items()))
    further = {
        "connectors": {"PAYONCE_CONNECTORS": '["bank"]', "PAYONCE_MPESA__KINDS": '["refund"]'},
        "callbacks": {"PAYONCE_BANK__HOOK_KEY": "hook"},
        "credentials": {"PAYONCE_BANK__TOKEN": "token"},
    }
    expected = dict(builtin)
    for group, variables in further.items():
        (folder / f".env.{group}").write_text(
            "".join(f"{name}='{text}'\n" for name, text in variables.items())
        )
        expected |= variables

    config = run("docker-compose", "--file", folder / "compose.yaml", "config").stdout
    services = yaml.safe_load(config.replace("$$", "$"))["services"]  # it prints each $ twice
    callbacks = {
        "PAYONCE_BANK__HOOK_KEY",
        "PAYONCE_INCREASE__WEBHOOK_SECRET",
        "PAYONCE_MPESA__CALLBACK_SECRET",
    }
    allowed = {"processor": secret, "recovery": secret, "ingest": callbacks}
    for name in (*PROCESSES, "migrate"):
        withheld = secret - allowed.get(name, set())
        given = {key: value for key, value in services[name]["environment"].items() if key in expected}
        assert given == {key: value for key, value in expected.items() if key not in withheld}, name


def test_the_workflow_passes_actionlint():
    run("actionlint", DEPLOY.parent / ".github/workflows/ci.yml")
