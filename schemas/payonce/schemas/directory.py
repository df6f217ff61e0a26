"""`directory`: merchants, operators, keys, pauses, webhook endpoints and the audit log.

A record's `type` and `id` together name one fact. If two records name the same fact, the later `at` wins,
in whatever order they are read. A revocation or a removal is a fact of its own, so nothing can undo it.
"""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Event

Role = Literal["merchant", "operator"]
MerchantStatus = Literal["active", "suspended"]

KEY_ID_LENGTH = 12  # a key's id is the start of its digest
SUBJECTS_IN_AN_ENTRY = 5000  # this many ids stay well below MAX_RECORD_BYTES


class DirectoryEvent(Event):
    type: str
    id: str
    at: AwareDatetime = Field(description="When it was decided, by the clock of Postgres")
    # An adopted record loses to every real decision. Of two adopted records the earlier one wins, because
    # the later one must have come from a restored backup.
    adopted_at: AwareDatetime | None = Field(
        default=None, description="When `payonce migrate` copied it from the tables of an earlier release"
    )

    @property
    def key(self) -> str:
        return self.id


class HolderAdded(DirectoryEvent):
    """A merchant or an operator exists. `id` is its name."""

    type: Literal["merchant.added", "operator.added"]


class MerchantStatusSet(DirectoryEvent):
    """`id` is the merchant's name. A merchant without this record is active."""

    type: Literal["merchant.status_set"] = "merchant.status_set"
    status: MerchantStatus


class KeyIssued(DirectoryEvent):
    """`id` is the key's SHA-256 digest."""

    type: Literal["merchant.key_issued", "operator.key_issued"]
    holder: str


class KeysRevoked(DirectoryEvent):
    """Revokes one key. Without `keyId`, it revokes every key that the holder was given up to `at`.

    `id` is `HOLDER/KEY_ID` or `HOLDER/all`.
    """

    type: Literal["merchant.keys_revoked", "operator.keys_revoked"]
    holder: str
    key_id: str | None = None


class PauseSet(DirectoryEvent):
    """A connector was paused, or resumed if there is no `pausedBy`. `id` is the connector's name."""

    type: Literal["connector.pause_set"] = "connector.pause_set"
    paused_by: str | None = None
    restore_hold_by: str | None = Field(default=None, description="Who asked to hold its unsent payments")


class PasswordsRefused(DirectoryEvent):
    """The passwords that a connector must not use until someone resumes it. `id` is the connector's name."""

    type: Literal["connector.passwords_refused"] = "connector.passwords_refused"
    digests: tuple[str, ...]


class FirstSeen(DirectoryEvent):
    """The digests of the account that a connector first ran with. `id` is `NAME/accounts` or `NAME/source`.

    It always has `adoptedAt`, so the earliest record wins.
    """

    type: Literal["connector.first_seen"] = "connector.first_seen"
    value: str


class EndpointAdded(DirectoryEvent):
    """`id` is the webhook endpoint's id."""

    type: Literal["endpoint.added"] = "endpoint.added"
    merchant_id: str
    scheme_and_host: str = Field(description="The rest of the URL may hold a token, so it is encrypted")


class EndpointSecretsStored(DirectoryEvent):
    """An endpoint's URL and signing secret, encrypted together. `id` is `ENDPOINT_ID/ENCRYPTION_KEY_ID`."""

    type: Literal["endpoint.secrets_stored"] = "endpoint.secrets_stored"
    endpoint_id: str
    encryption_key_id: str
    ciphertext: str


class EndpointRemoved(DirectoryEvent):
    """`id` is the webhook endpoint's id."""

    type: Literal["endpoint.removed"] = "endpoint.removed"


class AuditEntry(DirectoryEvent):
    """One action of an operator. `id` is a UUID."""

    type: Literal["audit.entry"] = "audit.entry"
    operator: str
    action: str
    subjects: tuple[str, ...]
    detail: str | None = None


class AdoptionFinished(DirectoryEvent):
    """`payonce migrate` has copied everything from the tables of an earlier release.

    That release kept no trace of a removed endpoint. So an endpoint that only a later adoption found, in a
    restored backup, counts as removed.
    """

    type: Literal["adoption.finished"] = "adoption.finished"


DirectoryRecord = Annotated[
    HolderAdded
    | MerchantStatusSet
    | KeyIssued
    | KeysRevoked
    | PauseSet
    | FirstSeen
    | PasswordsRefused
    | EndpointAdded
    | EndpointSecretsStored
    | EndpointRemoved
    | AuditEntry
    | AdoptionFinished,
    Field(discriminator="type"),
]
