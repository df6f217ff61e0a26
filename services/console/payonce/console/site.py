"""Puts the console on recovery's HTTP server."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from payonce.console import access, batches, cases, overview, payments, uploads, wallets
from payonce.console.kafka_watch import Watch
from payonce.console.page_requests import Console
from payonce.console.templating import templates
from payonce.recovery.case_service import CaseService
from payonce.runtime.process import Process


def add_console(app: FastAPI, process: Process, case_service: CaseService) -> None:
    settings = process.settings
    app.state.console = Console(
        settings, case_service, Watch(process, case_service.database), templates(settings.time_zone)
    )
    for pages in (access, overview, cases, payments, batches, wallets, uploads):
        app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
