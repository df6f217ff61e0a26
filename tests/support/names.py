"""The settings, metrics and commands that exist, for tests of the files that name them."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from prometheus_client import REGISTRY
from pydantic import BaseModel
from typer.main import get_command

from payonce.cli.main import app
from payonce.local.processes import PROCESSES
from payonce.providers.registry import installed_providers
from payonce.providers.settings import ConnectorSettings, variable_prefix
from payonce.runtime.settings import EnvironmentSettings

ROOT = Path(__file__).parents[2]


@cache
def _import_everything():
    for module in ["payonce.runtime.migrations", *(program.module for program in PROCESSES.values())]:
        import_module(module)


def _descendants(kind):
    return [one for child in kind.__subclasses__() for one in (child, *_descendants(child))]


def _fields(kind, prefix):
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _fields(field.annotation, f"{prefix}{name.upper()}__")
        else:
            yield prefix + name.upper(), field


def setting_fields():
    """Each field of each settings class, by its variable."""
    _import_everything()
    kinds = [kind for kind in _descendants(EnvironmentSettings) if "<locals>" not in kind.__qualname__]
    prefixes = {
        kind: kind.model_config["env_prefix"] for kind in kinds if not issubclass(kind, ConnectorSettings)
    }
    prefixes |= {one.settings_class: variable_prefix(name) for name, one in installed_providers().items()}
    return dict(pair for kind, prefix in prefixes.items() for pair in _fields(kind, prefix))


def plain_variables():
    """Those that the code reads by name, with no class."""
    sources = [*ROOT.glob("libs/**/*.py"), *ROOT.glob("tools/payonce/cli/**/*.py")]
    named = {name for file in sources for name in re.findall(r'"(PAYONCE_\w*[A-Z])"', file.read_text())}
    return named - setting_fields().keys()


def metrics():
    """Each series' name, with its labels."""
    _import_everything()
    return {
        name: {*getattr(collector, "_labelnames", ()), *(["le"] if name.endswith("_bucket") else [])}
        for name, collector in REGISTRY._names_to_collectors.items()
    }


def is_command(words):
    """Whether `payonce` knows the command that these words begin with, and each of their options."""
    command, words = get_command(app), list(words)
    while hasattr(command, "commands") and words:
        if (command := command.commands.get(words.pop(0))) is None:
            return False
    if command.name == "run" and words and words[0] not in PROCESSES:
        return False
    options = {option for parameter in command.params for option in parameter.opts}
    return all(word in options for word in words if word.startswith("--"))
