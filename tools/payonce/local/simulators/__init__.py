"""The process that runs the installed providers' simulators, and a client for its control API."""

from payonce.simulation.installed import provider_environment

__all__ = ["provider_environment"]
