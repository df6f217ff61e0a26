"""`payonce run ingest`: the merchant API and the providers' callbacks."""

from payonce.ingest import batches, callbacks, files, payments, wallets
from payonce.ingest.intake import start_intake
from payonce.ingest.waiting import Waiters
from payonce.providers.registry import callback_readers, configured_capabilities
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process
from payonce.runtime.settings import load
from payonce.webhooks import api as webhooks
from payonce.webhooks.settings import WebhookSettings


async def serve(process: Process) -> None:
    capabilities, readers = configured_capabilities(), callback_readers()
    database = await process.enter(Database(process.settings.database_url.get_secret_value(), "ingest"))
    intake = await start_intake(process, database)
    routers = [
        batches.router(database, intake, capabilities),
        payments.router(database, intake, capabilities, Waiters(process, database)),
        files.router(database, capabilities),
        wallets.router(database),
        webhooks.router(database, load(WebhookSettings)),
        callbacks.router(intake, readers),
    ]
    serve_http(process, database, routers, ["merchant"])
