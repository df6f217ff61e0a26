"""Faults that the drill has found."""

import threading
from pathlib import Path

import pytest

from payonce.runtime import kafka
from payonce.runtime.errors import Outage

ROOT = Path(__file__).parents[2]


def test_no_service_asks_the_admin_client_about_consumer_groups():
    """librdkafka aborts the process if such a request loses its connection, too rarely to stage here."""
    sources = [path for folder in ("libs", "services") for path in (ROOT / folder).rglob("*.py")]
    assert sources
    calls = ("_consumer_group_offsets(", "describe_consumer_groups(", "delete_consumer_groups(")
    assert [path for path in sources if any(call in path.read_text() for call in calls)] == []


async def test_a_call_that_never_returns_becomes_an_outage(monkeypatch):
    """So that its loop starts again with a new client, and does not hold up its group."""
    monkeypatch.setattr(kafka, "STUCK_AFTER_SECONDS", 0.05)
    thread, released = kafka.ClientThread(), threading.Event()
    with pytest.raises(Outage, match="stuck in wait"):
        await thread.call(released.wait, 30)
    released.set()
    await thread.close(lambda: None)
