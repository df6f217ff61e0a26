"""The tests that every provider's plug-in must pass. docs/writing-a-provider.md says how to run them.

This package needs pytest, so import it only from tests.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.harness", f"{__name__}.suite")

from payonce.providers.conformance.harness import RunningSimulator  # noqa: E402
from payonce.providers.conformance.suite import ConformanceTests  # noqa: E402

__all__ = ["ConformanceTests", "RunningSimulator"]
