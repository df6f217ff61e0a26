"""What many tests share."""

from tests.support.waiting import eventually, eventually_async

__all__ = ["eventually", "eventually_async"]
