"""The migration library, yoyo, opens its own connections. This gives them Payonce's Postgres settings."""

from typing import Any
from urllib.parse import urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict
from yoyo.backends.core.postgresql import PostgresqlPsycopgBackend
from yoyo.connections import parse_uri

from payonce.runtime.postgres_session import prepare_session


class Backend(PostgresqlPsycopgBackend):  # type: ignore[misc]
    def connect(self, dburi: object) -> psycopg.Connection[Any]:
        connection: psycopg.Connection[Any] = super().connect(dburi)
        prepare_session(connection)
        return connection


def open_backend(database_url: str, schema: str) -> Backend:
    query = urlencode({**conninfo_to_dict(database_url), "schema": schema})
    backend = Backend(parse_uri(f"postgresql+psycopg://?{query}"), "_yoyo_migration")
    backend.init_database()
    return backend
