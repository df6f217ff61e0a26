"""`payonce run ingest`: the merchant API and the providers' callbacks."""

from payonce.ingest import batches, callbacks, files, payments, wallets
from payonce.ingest.intake import start_intake
from payonce.ingest.routing import Routing
from payonce.ingest.waiting import Waiters
from payonce.providers.registry import callback_readers, configured_connectors
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process
from payonce.runtime.settings import load
from payonce.webhooks import api as webhooks
from payonce.webhooks.settings import WebhookSettings


async def serve(process: Process) -> None:
    connectors, readers = configured_connectors(), callback_readers()
    database = await process.enter(Database(process.settings.database_url.get_secret_value(), "ingest"))
    intake = await start_intake(process, database)
    routing = Routing(database, connectors)
    routers = [
        batches.router(database, intake, routing),
        payments.router(database, intake, routing, Waiters(process, database)),
        files.router(database, connectors),
        wallets.router(database),
        webhooks.router(database, load(WebhookSettings)),
        callbacks.router(intake, readers),
    ]
    serve_http(process, database, routers, ["merchant"])
