"""Finds the variables that hold a provider's secrets, so that the stack can keep them from a process."""

from collections.abc import Mapping
from typing import get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from payonce.providers.registry import RESERVED_NAMES, installed_providers
from payonce.providers.settings import ConnectorSettings, variable_prefix

# These variables look like a connector's, but they are Payonce's own.
_OWN_PREFIXES = tuple(map(variable_prefix, RESERVED_NAMES))


def secret_fields(settings_class: type[BaseModel]) -> set[str]:
    """The names of the fields whose type is a secret, or contains one."""
    return {name for name, field in settings_class.model_fields.items() if _has_secret(field.annotation)}


def without_provider_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    # Settings are read without regard to case.
    upper = {name.upper(): value for name, value in environment.items()}
    return {name: value for name, value in environment.items() if not _is_secret(name.upper(), upper)}


def _is_secret(variable: str, environment: Mapping[str, str]) -> bool:
    if not variable.startswith("PAYONCE_") or "__" not in variable or variable.startswith(_OWN_PREFIXES):
        return False
    connector, field, *_ = variable.removeprefix("PAYONCE_").lower().split("__")
    provider = environment.get(f"{variable_prefix(connector)}PROVIDER") or connector
    if installed := installed_providers().get(provider):
        return field in secret_fields(installed.settings_class)
    # The connector may have been removed while its other variables stayed. Any of them could be a secret.
    return field not in ConnectorSettings.model_fields


def _has_secret(annotation: object) -> bool:
    origin = get_origin(annotation) or annotation
    if isinstance(origin, type):
        if issubclass(origin, (SecretStr, SecretBytes, Secret)):
            return True
        if issubclass(origin, BaseModel):
            return bool(secret_fields(origin))
    return any(map(_has_secret, get_args(annotation)))
