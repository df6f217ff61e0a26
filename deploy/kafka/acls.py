"""Prints the rights in acls.toml as kafka-acls.sh commands, or grants them. It never removes a right."""

import argparse
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from payonce.runtime.admin import Admin
from payonce.runtime.errors import Fatal
from payonce.runtime.kafka import TIMEOUT_SECONDS
from payonce.runtime.settings import KafkaSettings, ProcessSettings, load

_RIGHTS = {
    "describe": (ResourceType.TOPIC, [AclOperation.DESCRIBE, AclOperation.DESCRIBE_CONFIGS]),
    "read": (ResourceType.TOPIC, [AclOperation.READ, AclOperation.DESCRIBE_CONFIGS]),
    "write": (ResourceType.TOPIC, [AclOperation.WRITE, AclOperation.DESCRIBE_CONFIGS]),
    "create": (
        ResourceType.TOPIC,
        [AclOperation.CREATE, AclOperation.DESCRIBE, AclOperation.DESCRIBE_CONFIGS],
    ),
    "groups": (ResourceType.GROUP, [AclOperation.READ]),
    "transactions": (ResourceType.TRANSACTIONAL_ID, [AclOperation.WRITE]),
}


def bindings(prefix: str, principal: str) -> Iterator[AclBinding]:
    for user, rights in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        for right, names in rights.items():
            if right not in _RIGHTS:
                raise Fatal(f"acls.toml gives {user} '{right}'. The rights are {', '.join(_RIGHTS)}.")
            resource, operations = _RIGHTS[right]
            for name in names:
                pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
                for operation in operations:
                    yield AclBinding(
                        restype=resource,
                        name=prefix + name.removesuffix("*"),
                        resource_pattern_type=pattern,
                        principal=principal.replace("{}", user),
                        host="*",
                        operation=operation,
                        permission_type=AclPermissionType.ALLOW,
                    )


def command(acl: AclBinding) -> str:
    options = [
        *("--allow-principal", acl.principal),
        *("--operation", acl.operation.name.title().replace("_", "")),
        *("--" + acl.restype.name.lower().replace("_", "-"), acl.name),
        *("--resource-pattern-type", acl.resource_pattern_type.name.lower()),
    ]
    return f'kafka-acls.sh "$@" --add {shlex.join(options)}'


def grant(kafka: KafkaSettings, acls: list[AclBinding]) -> None:
    admin = Admin(kafka)
    try:
        for created in admin.client.create_acls(acls, request_timeout=3 * TIMEOUT_SECONDS).values():
            created.result()
    except KafkaException as error:
        raise Fatal(f"The PAYONCE_KAFKA__ settings must name a user who may alter ACLs: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apply", action="store_true", help="grant them, as the PAYONCE_KAFKA__ user")
    parser.add_argument("--principal", default="User:payonce-{}", help="default: %(default)s")
    options = parser.parse_args()
    if "{}" not in options.principal:
        parser.error("--principal needs {} where each user's name goes")
    kafka = load(ProcessSettings).kafka
    acls = list(dict.fromkeys(bindings(kafka.prefix, options.principal)))  # two rights can overlap
    if options.apply:
        grant(kafka, acls)
        print(f"Granted {len(acls)} rights.")
    else:
        print("set -e", *map(command, acls), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except Fatal as error:
        sys.exit(f"Error: {error}")
