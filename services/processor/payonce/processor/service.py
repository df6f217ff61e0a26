"""`payonce run processor`: admits payments, sends them, and judges what the providers say."""

import gc
from datetime import timedelta
from functools import partial

from pydantic import TypeAdapter

from payonce.directory.catch_up import start_directory_publisher
from payonce.processor.catch_up import changelogs
from payonce.processor.dispatcher import Dispatcher
from payonce.processor.evidence import read_evidence, take_evidence
from payonce.processor.funding import FundingAnswer, answers_funding, take_funding
from payonce.processor.gauges import measure
from payonce.processor.request_records import read_request
from payonce.processor.requests import take_requests
from payonce.processor.rules.steps import Policy
from payonce.processor.timers import Timers
from payonce.providers.registry import all_connectors, open_sessions
from payonce.runtime.admin import Admin
from payonce.runtime.consumer import start_consumer
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process
from payonce.runtime.producer import Producer
from payonce.runtime.publisher import start_publisher
from payonce.runtime.records import changelog_reader
from payonce.runtime.settings import Settings
from payonce.schemas.topics import REQUESTS, Topic


async def serve(process: Process) -> None:
    # The calls in flight hold many live objects. With a lower threshold, they would be scanned often.
    gc.set_threshold(300_000)
    settings = process.settings
    policy = _policy(settings)
    database = await process.enter(Database(settings.database_url.get_secret_value(), "processor", size=12))
    connectors = all_connectors()
    dispatchers = {
        name: Dispatcher(process, database, policy, session, await process.enter(Producer(settings.kafka)))
        for name, session in (await process.enter(open_sessions(settings, database))).items()
    }

    def wake_dispatchers() -> None:
        for dispatcher in dispatchers.values():
            dispatcher.wake()

    start_directory_publisher(process)
    start_publisher(process, database, *changelogs(settings.kafka), needs_directory=True)
    consume = partial(start_consumer, process, database, after_commit=wake_dispatchers)
    for topic in REQUESTS:
        consume(topic, read_request, partial(take_requests, policy, connectors))
    read_funding = changelog_reader(
        settings.kafka, Topic.LEDGER_RESULT, TypeAdapter(FundingAnswer), wanted=answers_funding
    )
    consume(Topic.LEDGER_RESULT, read_funding, partial(take_funding, policy, dispatchers))
    start_consumer(process, database, Topic.PROVIDER_RESULT, read_evidence, partial(take_evidence, policy))
    for dispatcher in dispatchers.values():
        dispatcher.start()
    process.keep_running("timers", Timers(database, Admin(settings.kafka), policy, wake_dispatchers).tick)
    process.keep_running("gauges", partial(measure, process, database, connectors), pause=15)
    serve_http(process, database)


def _policy(settings: Settings) -> Policy:
    return Policy(
        time_zone=settings.time_zone,
        lease=timedelta(seconds=settings.lease_seconds),
        backoff=timedelta(seconds=settings.retry_backoff_seconds),
        collection_expiry=timedelta(seconds=settings.collection_expiry_seconds),
        first_check=timedelta(seconds=settings.recovery_schedule_seconds[0]),
    )
