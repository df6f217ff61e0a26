"""Runs the monitor: Faust, and a small server for health and metrics. It has no database."""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

import uvloop
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from payonce.monitor.app import Monitor, own_topics
from payonce.runtime.admin import Admin, ask
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS
from payonce.runtime.settings import KafkaSettings, ProcessSettings, load
from payonce.runtime.telemetry import configure_logs, log
from payonce.schemas.health import WINDOW_SECONDS, ProviderHealth
from payonce.schemas.topics import Topic

_STOP_SECONDS = 3
_REPEAT_SECONDS = 30


def _gauge(name: str, meaning: str) -> Gauge:
    """The label `provider` holds the connector's name."""
    return Gauge(f"payonce_provider_{name}", meaning, ["provider"])


_FIGURES: dict[Gauge, Callable[[ProviderHealth], float | None]] = {
    _gauge("outage", "1 while calls go unanswered"): lambda one: one.outage,
    _gauge("submits_per_second", "Attempts to pay"): lambda one: one.submits / WINDOW_SECONDS,
    _gauge("failure_rate", "Failures among final outcomes"): lambda one: one.failure_rate,
    _gauge("unknown_rate", "Submits that may or may not have acted"): lambda one: one.unknown_rate,
    _gauge("latency_mean_seconds", "The mean time of a call"): (
        lambda one: one.latency_mean_ms and one.latency_mean_ms / 1000
    ),
    _gauge("callback_silence_seconds", "How long acknowledged submits have gone with no callback"): (
        lambda one: one.callback_silence_seconds
    ),
}


class _RepeatFilter(logging.Filter):
    """Drops repeated log lines. While a broker is away, aiokafka would log a hundred lines a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        line = record.pathname, record.lineno
        if record.name.startswith("aiokafka") and record.created < self._last.get(line, 0) + _REPEAT_SECONDS:
            return False
        self._last[line] = record.created
        return True


def main() -> NoReturn:
    settings = load(ProcessSettings)
    configure_logs("monitor", settings.log_level)
    for handler in logging.getLogger().handlers:
        handler.addFilter(_RepeatFilter())
    code = 1
    try:
        asyncio.Runner(loop_factory=uvloop.new_event_loop).run(_run(settings))
        log.info("stopped")
        code = 0
    except Fatal as error:
        log.error("cannot go on", cause=str(error))
    except Exception:
        log.exception("crashed")
    sys.stdout.flush()
    os._exit(code)  # a normal exit would wait for Faust's threads


async def _run(settings: ProcessSettings) -> None:
    monitor = Monitor(settings.kafka)
    work = asyncio.create_task(_run_monitor(monitor, settings.kafka))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    await _serve_http(settings, monitor)
    await asyncio.wait([work])
    if not work.cancelled():
        work.result()
    # A clean stop lets another copy take the partitions at once. It is optional, so we wait only briefly.
    await asyncio.wait([asyncio.create_task(monitor.app.stop())], timeout=_STOP_SECONDS)


async def _run_monitor(monitor: Monitor, kafka: KafkaSettings) -> None:
    while True:
        try:
            await ask(lambda: _prepare_topics(kafka))
            break
        except Outage as outage:
            log.warning("waiting out an outage", cause=str(outage))
            await asyncio.sleep(1)
    starting = asyncio.create_task(monitor.app.start())
    gc.freeze()
    gc.set_threshold(50_000)
    log.info("started")
    while not monitor.app.should_stop:
        await asyncio.sleep(1)
        if starting.done():
            starting.result()
        if (latest := await monitor.publish(time.time())) is not None:
            _set_gauges(latest)
    raise Fatal(f"Faust has stopped: {monitor.app.crash_reason!r}")


def _prepare_topics(kafka: KafkaSettings) -> None:
    admin = Admin(kafka)
    for needed in (Topic.PROVIDER_RESULT, Topic.PROVIDER_HEALTH):
        admin.ends(needed)  # if the topic is missing, this raises an error that says what to do
    cluster = admin.client.list_topics(timeout=TIMEOUT_SECONDS)
    for topic in own_topics(kafka, len(cluster.brokers)):
        if topic.topic not in cluster.topics:
            admin.create_topic(topic)


def _set_gauges(latest: list[ProviderHealth]) -> None:
    for gauge, figure in _FIGURES.items():
        gauge.clear()
        for one in latest:
            if (value := figure(one)) is not None:
                gauge.labels(one.connector).set(value)


async def _serve_http(settings: ProcessSettings, monitor: Monitor) -> None:
    async def alive(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(_: web.Request) -> web.Response:
        return web.json_response({"consuming": monitor.ready}, status=200 if monitor.ready else 503)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    # aiohttp already limits the size of headers. This limits the wait for them, by default an hour.
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=30)
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
    except OSError:
        raise Fatal(f"Cannot listen on {settings.host}:{settings.port}. Set PAYONCE_PORT.") from None
