"""Structured logs, with one JSON object on each line. Account and phone numbers are masked."""

import logging
import re
import sys

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

from payonce.schemas.masking import mask_numbers
from payonce.schemas.topics import Topic

log: FilteringBoundLogger = structlog.get_logger()

# These long numbers are not masked, because an operator must copy them from the log: the origin of a record,
# and the value of a topic's setting.
_NOT_ACCOUNTS = re.compile(rf"((?:{'|'.join(Topic)}):\d+:\d+|(?:retention\.\w+|max\.message\.bytes)=\d+)")


def _mask(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    return {name: _mask_text(value) if isinstance(value, str) else value for name, value in entry.items()}


def _mask_text(text: str) -> str:
    parts = _NOT_ACCOUNTS.split(text)
    return "".join(part if place % 2 else mask_numbers(part) for place, part in enumerate(parts))


def configure_logs(process: str, level: str) -> None:
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        _mask,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.contextvars.bind_contextvars(process=process)
    structlog.configure(
        processors=[*processors, render],
        wrapper_class=structlog.make_filtering_bound_logger(level.lower()),
        logger_factory=structlog.WriteLoggerFactory(sys.stdout),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=processors))
    # Libraries log only warnings and errors, whatever our level is. At lower levels they log URLs, and a
    # callback's URL is a secret.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
