"""Connections to Postgres that use one service's role and schema."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from importlib.resources import files
from typing import Any, Self

import psycopg
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

from payonce.runtime.clock import RENEW_EVERY_SECONDS, ClockKeeper
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.postgres_session import prepare_async_session
from payonce.schemas.formats import FORMAT

Connection = psycopg.AsyncConnection[DictRow]

# Postgres disconnects a frozen copy after this long, so that the other copies can take its locks.
FROZEN_AFTER_SECONDS = 10

# OperationalError covers lost connections, deadlocks, pool timeouts and our own "not open" (55000).
_TEMPORARY_ERRORS = (
    psycopg.OperationalError,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.TransactionTimeout,
)


def load_queries(package: str, name: str) -> Mapping[str, str]:
    """Reads the queries in `sql/NAME.sql`. Each query starts with a `-- name:` line."""
    text = (files(package) / "sql" / f"{name}.sql").read_text()
    parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def to_json(model: BaseModel) -> str:
    return model.__pydantic_serializer__.to_json(model, by_alias=True, exclude_none=True).decode()


def json_array(models: Iterable[BaseModel]) -> str:
    """Packs many rows into one JSON parameter. That is much faster than passing an array per column."""
    return "[" + ",".join(map(to_json, models)) + "]"


def uuid_array(ids: Iterable[str]) -> str:
    """Packs UUIDs into one `::uuid[]` parameter. They must have been validated already."""
    return "{" + ",".join(ids) + "}"


async def fetch_all(connection: Connection, query: str, /, **parameters: Any) -> list[DictRow]:
    return await (await connection.execute(query, parameters)).fetchall()


async def fetch_one(connection: Connection, query: str, /, **parameters: Any) -> DictRow | None:
    return await (await connection.execute(query, parameters)).fetchone()


async def fetch_value(connection: Connection, query: str, /, **parameters: Any) -> Any:
    """Returns the first column of the first row, or None if there is no row."""
    row = await fetch_one(connection, query, **parameters)
    return next(iter(row.values())) if row else None


async def execute(connection: Connection, query: str, /, **parameters: Any) -> int:
    """Returns the number of rows changed."""
    return (await connection.execute(query, parameters)).rowcount


@contextmanager
def postgres_outages() -> Iterator[None]:
    try:
        yield
    except _TEMPORARY_ERRORS as error:
        raise Outage(f"Postgres: {error.diag.message_primary or error}") from error
    except psycopg.DatabaseError as error:
        if error.sqlstate == "PO001":  # raised by require_format()
            raise Fatal(error.diag.message_primary) from None
        raise


class Database:
    """A connection pool. It opens without waiting for Postgres, and raises Outage while Postgres is away.

    It raises Fatal instead of giving out a connection if the database is unsafe to use or the clocks
    disagree. While it is open, it keeps `utc_now` right. Pass `uses_clock=False` only for work that never
    calls `utc_now`.
    """

    def __init__(
        self, url: str, service: str, *, role: str | None = None, size: int = 10, uses_clock: bool = True
    ) -> None:
        """`service` names the schema. It also names the database role, unless `role` is given."""
        self.service = service
        self._role = role or service
        self.withheld: str | None = None  # why the pool may not be used yet
        self.reachable = False  # whether Postgres answered when it was last asked for the time
        self._clock = ClockKeeper() if uses_clock else None
        self._keeping_time: asyncio.Task[None] | None = None
        self._fatal_cause: str | None = None
        self._url = url
        self._options: dict[str, Any] = {
            "autocommit": True,
            "row_factory": dict_row,
            "application_name": f"payonce-{self._role}",
            "target_session_attrs": "read-write",
            # These detect a dead connection within seconds. TCP's defaults would take hours.
            "connect_timeout": 5,
            "keepalives_idle": 5,
            "keepalives_interval": 2,
            "tcp_user_timeout": FROZEN_AFTER_SECONDS * 1000,
        }
        self._pool = AsyncConnectionPool[Connection](
            url,
            kwargs=self._options,
            configure=self._configure_pooled,
            min_size=1,
            max_size=size,
            timeout=3,
            reconnect_timeout=2,  # the pool's backoff has no upper limit, so callers retry instead
            open=False,
        )

    async def __aenter__(self) -> Self:
        await self._pool.open()
        if self._clock:
            self._keeping_time = asyncio.create_task(self._keep_time(self._clock))
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._keeping_time:
            self._keeping_time.cancel()
            await asyncio.wait([self._keeping_time], timeout=1)
        await self._pool.close(timeout=1)

    async def _keep_time(self, clock: ClockKeeper) -> None:
        while not self._fatal_cause:
            try:
                async with self._pooled() as connection:
                    await clock.renew(connection)
                self.reachable = True
            except (Outage, Fatal, psycopg.Error):
                # The clock keeps running without Postgres. Other users of the pool will log the error.
                self.reachable = False
            await asyncio.sleep(RENEW_EVERY_SECONDS if self.reachable else 1)

    async def _configure(self, connection: Connection) -> None:
        await prepare_async_session(connection)
        if self._clock:
            await self._clock.start(connection)
        # We set the role, so a process has only its own rights even if it was given the owner's URL.
        await connection.execute(
            f"set role payonce_{self._role}; set search_path = {self.service};"
            f"set payonce.format = {FORMAT};"
            f"set idle_in_transaction_session_timeout = '{FROZEN_AFTER_SECONDS}s';"
            # If we freeze while Postgres is sending a result, the idle timeout does not apply. This one does.
            f"set tcp_user_timeout = '{FROZEN_AFTER_SECONDS}s'"
        )

    async def _configure_pooled(self, connection: Connection) -> None:
        try:
            await self._configure(connection)
        except Fatal as error:
            # The pool would only log the error and try again, so the next caller raises it.
            self._fatal_cause = str(error)

    def connection(self) -> AbstractAsyncContextManager[Connection]:
        """Gives a pooled connection in autocommit mode."""
        if self.withheld:
            raise Outage(self.withheld)
        return self._pooled()

    @asynccontextmanager
    async def _pooled(self) -> AsyncIterator[Connection]:
        with postgres_outages():
            async with self._pool.connection() as connection:
                if self._fatal_cause:
                    raise Fatal(self._fatal_cause)
                try:
                    yield connection
                finally:
                    # The other connections are probably broken too, and each would fail one more caller.
                    if connection.broken:
                        await self._pool.drain()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, connection.transaction():
            yield connection

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """Gives a connection outside the pool. Use it for locks that must end when the block ends."""
        with postgres_outages():
            connection = await Connection.connect(self._url, **self._options)
            try:
                await self._configure(connection)
                yield connection
            finally:
                await connection.close()
