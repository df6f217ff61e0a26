"""Increase and Daraja as one local HTTP server, with its own record of the money it moved.

It shares no code with the adapters, so a misreading on one side cannot cancel out on the other.
"""

from payonce.local.simulators.environment import provider_environment

__all__ = ["provider_environment"]
