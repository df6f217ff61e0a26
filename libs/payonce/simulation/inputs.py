"""The base of the control API's inputs, and the switches that every simulator has."""

from typing import Annotated

from pydantic import ConfigDict, Field

from payonce.schemas.base import Model

Seconds = Annotated[float, Field(ge=0, le=30 * 86400)]
FailureCode = Annotated[str, Field(pattern=r"^\w{1,60}$")]


class ControlInput(Model):
    """An unknown field is refused. Otherwise a test with a misspelt field would pass without its fault."""

    model_config = ConfigDict(extra="forbid")


class Switches(ControlInput):
    """Settings that a test can change while the simulators run. A provider's subclass adds its own."""

    latency_seconds: Seconds = 0
    result_seconds: Seconds = 0.05
