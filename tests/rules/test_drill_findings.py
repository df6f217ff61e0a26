"""Faults that the drill has found."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_service_asks_the_admin_client_about_consumer_groups():
    """librdkafka aborts the process if such a request loses its connection, too rarely to stage here."""
    sources = [path for folder in ("libs", "services") for path in (ROOT / folder).rglob("*.py")]
    assert sources
    calls = ("_consumer_group_offsets(", "describe_consumer_groups(", "delete_consumer_groups(")
    assert [path for path in sources if any(call in path.read_text() for call in calls)] == []
