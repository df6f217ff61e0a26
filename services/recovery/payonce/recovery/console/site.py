"""Puts the console on recovery's HTTP server."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from payonce.recovery.console import access, batches, cases, overview, payments, uploads, wallets
from payonce.recovery.console.frame import Console
from payonce.recovery.console.templating import templates
from payonce.recovery.console.watch import Watch
from payonce.recovery.desk import Desk
from payonce.runtime.process import Process


def add_console(app: FastAPI, process: Process, desk: Desk) -> None:
    settings = process.settings
    app.state.console = Console(settings, desk, Watch(process, desk.database), templates(settings.time_zone))
    for pages in (access, overview, cases, payments, batches, wallets, uploads):
        app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
