"""The audit log: who did what."""

import uuid

from payonce.runtime.chunks import in_chunks
from payonce.runtime.database import Connection
from payonce.runtime.directory_store import decision_time, save
from payonce.schemas.directory import SUBJECTS_IN_AN_ENTRY, AuditEntry


async def audit(
    connection: Connection, operator: str, action: str, subjects: list[str], detail: str | None = None
) -> None:
    """Call it in the transaction that makes the change. An action with no subjects is not recorded."""
    for some in in_chunks(subjects, SUBJECTS_IN_AN_ENTRY):
        # The id is random, because a restored database would give a counter's values out again.
        entry = AuditEntry(
            id=str(uuid.uuid4()),
            at=await decision_time(connection),
            operator=operator,
            action=action,
            subjects=tuple(some),
            detail=detail,
        )
        await save(connection, [entry])
