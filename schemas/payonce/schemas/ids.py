"""Identifiers, and how one is derived from others so that a repeated request gets the same id."""

import json
import uuid
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

Uuid = Annotated[
    str,
    StringConstraints(pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", to_lower=True),
]
# The ids of merchants, wallets and operators. They appear in URL paths, so few characters are allowed.
Slug = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$")]

# The names of connectors and providers. They appear in the names of environment variables.
ConnectorName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9]*(_[a-z0-9]+)*$", max_length=40)]
MAIN_POOL = "main"
# If a restore lost a wallet and one of its payments proves paid, the ledger opens the wallet in this pool.
# No connector may be in it, so a wrong guess cannot let a merchant spend another pool's money.
UNKNOWN_POOL = "unknown"


def _not_reserved(pool: str) -> str:
    if pool == UNKNOWN_POOL:
        raise ValueError(f"the name {pool} is reserved for wallets that a restore has lost")
    return pool


ChosenPool = Annotated[Slug, AfterValidator(_not_reserved)]  # a pool that a person names

# Changing this would give every retried request a new id, and so a second payment.
_NAMESPACE = uuid.UUID("5d0c8a52-7b1e-4f0a-9c57-3e1f6b2a8d44")
_CODE_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def derive_id(*parts: str | int) -> str:
    """Returns the same UUID for the same parts, on any machine and after any restore."""
    return str(uuid.uuid5(_NAMESPACE, json.dumps(parts)))


def short_code(payment_id: str) -> str:
    """Returns twelve characters that identify a payment on a customer's prompt and on a statement.

    The id is hashed first, because a client's UUIDs may be sequential. The code has 60 bits. Among a million
    payments, the chance that any two share a code is about one in two million.
    """
    bits = uuid.UUID(derive_id("short code", payment_id)).int
    return "".join(_CODE_ALPHABET[(bits >> shift) & 31] for shift in range(0, 60, 5))
