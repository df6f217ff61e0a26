"""Says what ExamplePay's payouts and errors mean."""

from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from payonce.providers.findings import Reason, found
from payonce.providers.transport import Reply
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.ids import Uuid
from payonce.schemas.money import AmountMinor, Currency

# List only what the provider's documentation proves. Everything else is unknown.
_STATUSES = {
    "accepted": (Outcome.ACKNOWLEDGED, None),
    "paid": (Outcome.SUCCEEDED, None),
    "declined": (Outcome.FAILED, Reason.DECLINED),
}
_ERRORS = {
    401: (Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    404: (Outcome.REFUSED, Reason.MISCONFIGURED),
}


class Payout(BaseModel):
    id: Uuid  # our payment's id
    reference: str
    status: str
    amount: AmountMinor
    currency: Currency
    created_at: Annotated[AwareDatetime, Field(alias="createdAt")]

    def finding(self) -> Finding:
        outcome, reason = _STATUSES.get(self.status, (Outcome.UNKNOWN, Reason.UNLISTED_CODE))
        return found(outcome, reason, code=self.status, reference=self.reference, amount_minor=self.amount)


class _Payouts(BaseModel):
    payouts: list[Payout]


def read_body(body: bytes) -> dict[str, Payout] | Finding:
    """Returns the payouts by id, or a finding that says why there are none."""
    try:
        return {payout.id: payout for payout in _Payouts.model_validate_json(body).payouts}
    except ValidationError:
        return found(Outcome.UNKNOWN, Reason.UNREADABLE)


def read_reply(reply: Reply | Finding) -> dict[str, Payout] | Finding:
    if isinstance(reply, Finding):
        return reply
    if reply.status == 200:
        return read_body(reply.body)
    outcome, reason = _ERRORS.get(reply.status, (Outcome.UNKNOWN, Reason.PROVIDER_ERROR))
    return found(outcome, reason, code=f"HTTP {reply.status}")
