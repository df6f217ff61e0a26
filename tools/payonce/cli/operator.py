"""Which operator a command acts as."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from payonce.cli.target import Target, stack_folder
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.client.http import Client
    from payonce.runtime.settings import Settings

As = Annotated[str | None, typer.Option("--as", help="On a local stack: operator-1 or operator-2.")]


def recovery_as(folder: Path | None, operator: str | None) -> "Client":
    target = Target(folder)
    if operator is not None:
        from payonce.local.seed import OPERATORS

        if not target.is_local:
            raise Fatal(
                "--as is for a running local stack. Elsewhere, PAYONCE_OPERATOR_KEY says who you are."
            )
        if operator not in OPERATORS:
            raise Fatal(f"--as takes {' or '.join(OPERATORS)}. For anyone else, set PAYONCE_OPERATOR_KEY.")
        keys = json.loads((stack_folder(folder) / "stack.json").read_text())["operatorKeys"]
        os.environ["PAYONCE_OPERATOR_KEY"] = keys[OPERATORS.index(operator)]
    return target.recovery()


async def operator_name(settings: "Settings", *, trust_backup: bool = False) -> str:
    """The holder of PAYONCE_OPERATOR_KEY, for the audit log.

    Set `trust_backup` only for a command that stops payments, and must work before any service has started.
    """
    from payonce.runtime.database import Database
    from payonce.runtime.keys import digest, find_holder

    key_digest = digest(os.environ.get("PAYONCE_OPERATOR_KEY", "").strip())
    async with (
        Database(settings.database_url.get_secret_value(), "recovery", size=1) as database,
        database.connection() as connection,
    ):
        name = await find_holder(connection, "operator", key_digest, trust_backup=trust_backup)
    if not name:
        raise Fatal("Set PAYONCE_OPERATOR_KEY to an operator's live key.")
    return name
