"""The JSON Schemas that are shipped for other languages."""

import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from payonce.schemas.json_schema import schema_text
from payonce.schemas.topics import Topic

ROOT = Path(__file__).parents[2]


def test_every_topic_has_a_current_schema():
    shipped = {file.stem: file.read_text() for file in (ROOT / "schemas/json").iterdir()}
    assert shipped == {topic: schema_text(topic) for topic in Topic}, "run `make schemas`"


@pytest.mark.parametrize(
    ("change", "valid"),
    [({}, True), ({"amountMinor": 1.5}, False), ({"amountMinor": "120000"}, False), ({"type": None}, False)],
)
def test_the_schema_judges_the_manuals_request(change, valid):
    example = re.search(r"```json\n(.*?)```", (ROOT / "docs/topics.md").read_text(), re.DOTALL)[1]
    record = {name: value for name, value in (json.loads(example) | change).items() if value is not None}
    assert jsonschema_rs.is_valid(json.loads(schema_text(Topic.PAYMENT_REQUESTED)), record) == valid
