"""`payonce run webhooks`: tells merchants the outcomes of their payments."""

from datetime import timedelta
from functools import partial

from pydantic import TypeAdapter

from payonce.runtime.consumer import start_consumer
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process
from payonce.runtime.publisher import start_publisher
from payonce.runtime.records import changelog_reader
from payonce.runtime.settings import load
from payonce.schemas.payments import headers_except
from payonce.schemas.topics import Topic
from payonce.schemas.views import REPORTED_STATUSES
from payonce.webhooks.endpoint_secrets import keep_secrets
from payonce.webhooks.outcomes import SnapshotSummary, is_outcome, queue_deliveries
from payonce.webhooks.poster import Poster
from payonce.webhooks.sender import Sender
from payonce.webhooks.settings import WebhookSettings


async def serve(process: Process) -> None:
    settings = load(WebhookSettings)
    database = await process.enter(
        Database(process.settings.database_url.get_secret_value(), "ingest", size=4)
    )
    sender = Sender(process, database, await process.enter(Poster(settings)), settings)
    start_publisher(process, database, needs_directory=True)  # it publishes only dead letters
    read = changelog_reader(
        process.settings.kafka,
        Topic.PAYMENT_STATUS,
        TypeAdapter(SnapshotSummary),
        wanted=is_outcome,
        skip_headers=headers_except(REPORTED_STATUSES),
    )
    queue = partial(queue_deliveries, timedelta(days=settings.keep_days))
    start_consumer(process, database, Topic.PAYMENT_STATUS, read, queue)
    process.keep_running("sender", sender.run, finish=True)
    process.keep_running("secrets", partial(keep_secrets, process, database, settings), pause=1)
    process.keep_running("forgetting", sender.forget_old, pause=3600)
    serve_http(process, database)
