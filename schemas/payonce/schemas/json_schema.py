"""Writes each topic's JSON Schema into the folder that is given as the argument."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from payonce.schemas.cases import Case
from payonce.schemas.dead_letters import DeadLetter
from payonce.schemas.directory import DirectoryRecord
from payonce.schemas.evidence import ProviderResultRecord
from payonce.schemas.formats import Upgraded
from payonce.schemas.health import ProviderHealth
from payonce.schemas.ledger import LedgerResult
from payonce.schemas.notes import Note
from payonce.schemas.payments import Payment, RecoveryNeeded
from payonce.schemas.requests import Counterparty, PaymentRequested, Request
from payonce.schemas.topics import REQUESTS, Topic

RECORDS: dict[Topic, Any] = {
    Topic.PAYMENT_REQUESTED: Request,
    Topic.PROMPT_REQUESTED: Request,
    Topic.PROVIDER_RESULT: ProviderResultRecord,
    Topic.NEEDS_RECOVERY: RecoveryNeeded,
    Topic.ESCALATED: Case,
    Topic.PAYMENT_STATUS: Payment | Upgraded,
    Topic.PAYMENT_NOTES: Note,
    Topic.LEDGER_RESULT: LedgerResult,
    Topic.PROVIDER_HEALTH: ProviderHealth,
    Topic.DEAD_LETTER: DeadLetter,
    Topic.DIRECTORY: DirectoryRecord,
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """Marks `type` as required. It has a default in Python, but a record on a topic must have it."""
        described = super().model_schema(schema)
        if "schemaVersion" in described["properties"]:
            described["required"] = list(dict.fromkeys(["type", *described["required"]]))
        return described


def _describe_requests(models: dict[str, Any]) -> None:
    """The processor refuses a field that it does not know, and takes null for an optional one."""
    for model in (PaymentRequested, Counterparty):
        models[model.__name__]["additionalProperties"] = False
    models[PaymentRequested.__name__]["properties"]["description"]["type"] = ["string", "null"]


def schema_text(topic: Topic) -> str:
    schema = TypeAdapter(RECORDS[topic]).json_schema(schema_generator=_Generator)
    if topic in REQUESTS:
        _describe_requests(schema["$defs"])
    return json.dumps({"$schema": _Generator.schema_dialect, **schema, "title": topic}, indent=2) + "\n"


if __name__ == "__main__":
    for topic in Topic:
        Path(sys.argv[1], f"{topic}.json").write_text(schema_text(topic))
