"""`payonce merchants` and `payonce operators`.

These commands go to the database and not to an API. Otherwise an operator could make a second operator, and
approve their own decisions with that key. It also lets them work while Kafka and the services are down.
"""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from payonce.cli.output import Columns, Json, note, print_json, print_table, say
from payonce.cli.target import Dir, Target
from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from payonce.directory.holders import ListedKey
    from payonce.runtime.database import Connection
    from payonce.schemas.directory import MerchantStatus, Role

T = TypeVar("T")

Name = Annotated[str, typer.Argument(help="Up to 64 letters, digits and . _ @ -")]
KeyId = Annotated[str | None, typer.Option("--key", help="Only the key with this id, as `list` shows it.")]

_COLUMNS: Columns = {
    "Name": "name",
    "Status": "status",
    "Key id": "keyId",
    "Issued (UTC)": lambda key: key["createdAt"] and f"{key['createdAt']:%Y-%m-%d %H:%M}",
    "Revoked (UTC)": lambda key: key["revokedAt"] and f"{key['revokedAt']:%Y-%m-%d %H:%M}",
}
_NOT_IN_KAFKA = (
    "Kafka does not have this change yet, so a restore of Postgres would lose it. "
    "The processor or recovery publishes it as soon as it can."
)
_NOT_CAUGHT_UP = (
    "The directory has not caught up since Postgres started. If this database was restored, it does not "
    "show the changes that were made after the backup."
)


def commands(role: "Role") -> typer.Typer:
    app = typer.Typer(help=f"Add {role}s, and issue and revoke their keys.", no_args_is_help=True)

    @app.command(help=f"Add a new {role}, and print its first key.")
    def add(name: Name, folder: Dir = None, as_json: Json = False) -> None:
        _show_key(name, _run(role, folder, lambda connection: _add(connection, role, name)), as_json)

    @app.command("list", help=f"List every {role}'s status and keys.")
    def list_(folder: Dir = None, as_json: Json = False) -> None:
        from payonce.directory.holders import list_keys

        keys = _run(role, folder, lambda connection: list_keys(connection, role), changes=False)
        print_table([key.model_dump() for key in keys], _COLUMNS, as_json=as_json, empty=f"No {role}s.")

    @app.command()
    def new_key(name: Name, folder: Dir = None, as_json: Json = False) -> None:
        """Print another key. The earlier ones work until they are revoked."""
        _show_key(name, _run(role, folder, lambda connection: _issue(connection, role, name)), as_json)

    @app.command(help=f"Revoke all of one {role}'s keys, or one of them.")
    def revoke(name: Name, key_id: KeyId = None, folder: Dir = None, as_json: Json = False) -> None:
        count, complete = _run(role, folder, lambda connection: _revoke(connection, role, name, key_id))
        if as_json:
            print_json({"name": name, "revoked": count})
        elif not complete:
            say(
                f"Revoked {count} of {name}'s keys. The revocation also covers keys that the catch-up brings."
            )
        else:
            say(f"Revoked {count} of {name}'s keys." if count else "Already revoked.")

    if role == "merchant":
        app.command()(suspend)
        app.command()(reinstate)
    return app


def suspend(name: Name, folder: Dir = None, as_json: Json = False) -> None:
    """Stop a merchant's payments until it is reinstated."""
    _set_status(name, "suspended", folder, as_json)


def reinstate(name: Name, folder: Dir = None, as_json: Json = False) -> None:
    """Let a suspended merchant make payments again."""
    _set_status(name, "active", folder, as_json)


def _set_status(name: str, status: "MerchantStatus", folder: Path | None, as_json: bool) -> None:
    from payonce.directory.holders import set_merchant_status
    from payonce.runtime.directory_store import is_current

    async def change(connection: "Connection") -> None:
        _check_name(name)
        # A restored database may not have this merchant yet, and a suspension must not wait for it.
        if status == "active" or await is_current(connection):
            await _keys_of(connection, "merchant", name)
        await set_merchant_status(connection, name, status)

    _run("merchant", folder, change)
    if as_json:
        print_json({"name": name, "status": status})
    else:
        say(f"{name} is {status}.")


def _run(
    role: "Role", folder: Path | None, work: Callable[["Connection"], Awaitable[T]], *, changes: bool = True
) -> T:
    import asyncio

    import psycopg

    from payonce.runtime.database import Database
    from payonce.runtime.directory_store import is_current, wait_for_kafka
    from payonce.runtime.keys import SERVICE_OF
    from payonce.runtime.settings import EnvironmentSettings

    class DatabaseSettings(EnvironmentSettings):
        database_url: str

    # A wrong clock on this machine must not keep anyone from revoking a key.
    database = Database(
        Target(folder).load(DatabaseSettings).database_url, SERVICE_OF[role], uses_clock=False
    )

    async def run() -> T:
        async with database.session() as connection:
            if not await is_current(connection):
                note(_NOT_CAUGHT_UP)
            result = await work(connection)
            if changes and not await wait_for_kafka(connection):
                note(_NOT_IN_KAFKA)
            return result

    try:
        return asyncio.run(run())
    except psycopg.Error as error:
        # We show only the server's message. The driver's message would quote the URL with its password.
        raise Fatal(
            f"Cannot use the database: {error.diag.message_primary or 'its URL is malformed'}. "
            f"PAYONCE_DATABASE_URL must reach a migrated one, as its owner or as payonce_{SERVICE_OF[role]}."
        ) from None


def _check_name(name: str) -> None:
    from pydantic import TypeAdapter, ValidationError

    from payonce.schemas.ids import Slug

    try:
        TypeAdapter(Slug).validate_python(name)
    except ValidationError:
        raise Fatal(
            "A name is up to 64 letters, digits and . _ @ -, and starts with a letter or digit."
        ) from None


async def _add(connection: "Connection", role: "Role", name: str) -> str:
    from payonce.directory.holders import issue_key, list_keys

    _check_name(name)
    alike = await list_keys(connection, role, name)
    # A merchant that so far has only wallets or payments can still be given its first key.
    if alike and not any(key.name == name and key.key_id is None for key in alike):
        existing = name if any(key.name == name for key in alike) else alike[0].name
        raise Fatal(f"{existing} exists. For another key, run `payonce {role}s new-key {existing}`.")
    return await issue_key(connection, role, name)


async def _issue(connection: "Connection", role: "Role", name: str) -> str:
    from payonce.directory.holders import issue_key

    await _keys_of(connection, role, name)
    return await issue_key(connection, role, name)


async def _revoke(connection: "Connection", role: "Role", name: str, key_id: str | None) -> tuple[int, bool]:
    """Returns how many keys were revoked, and whether the database is sure to know all the holder's keys."""
    from payonce.directory.holders import revoke_keys
    from payonce.runtime.directory_store import is_current
    from payonce.schemas.directory import KEY_ID_LENGTH

    _check_name(name)
    if complete := await is_current(connection):
        possible = key_id in (None, *[key.key_id for key in await _keys_of(connection, role, name)])
    else:
        # The holder or the key may be newer than the backup.
        possible = key_id is None or bool(re.fullmatch(f"[0-9a-f]{{{KEY_ID_LENGTH}}}", key_id))
    if not possible:
        raise Fatal(f"{name} has no key with that id. See `payonce {role}s list`.")
    return await revoke_keys(connection, role, name, key_id), complete


async def _keys_of(connection: "Connection", role: "Role", name: str) -> list["ListedKey"]:
    """Raises Fatal if there is no such merchant or operator."""
    from payonce.directory.holders import list_keys

    keys = [key for key in await list_keys(connection, role, name) if key.name == name]
    if not keys:
        raise Fatal(f"There is no {role} called {name}. See `payonce {role}s list`.")
    return keys


def _show_key(name: str, key: str, as_json: bool) -> None:
    if as_json:
        print_json({"name": name, "key": key})
    else:
        note(f"This is {name}'s new key. Only its hash is kept, so it cannot be shown again.")
        say(key)
