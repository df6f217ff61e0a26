"""The pages that reconcile an uploaded statement in the background, and show the report."""

import asyncio
import contextlib
from datetime import date, datetime, time
from typing import Annotated, Any

from fastapi import Path, Response
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask
from starlette.datastructures import UploadFile

from payonce.console.page_requests import PageContext, SignedIn, filled, page_router
from payonce.console.sessions import SQL, Banner
from payonce.directory.audit import audit
from payonce.files import spreadsheet
from payonce.files.tables import MAX_FILE_BYTES
from payonce.providers.registry import all_connectors
from payonce.reconciliation import (
    Applying,
    ConnectorStatement,
    Report,
    read_statements,
    reconcile,
    statement_readers,
)
from payonce.runtime.database import execute, fetch_value
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.http.bodies import MAX_BODY_BYTES
from payonce.runtime.http.problems import Problem
from payonce.schemas.ids import ConnectorName

router = page_router()

UploadId = Annotated[int, Path(ge=1, lt=2**62)]
_DIFFERENCES_SHOWN = 200


class _Options(BaseModel):
    apply: bool = False
    connector: ConnectorName | None = None
    since: Annotated[date, Field(ge=date(2000, 1, 1), le=date(2998, 1, 1))] | None = None


async def _end_abandoned(visit: PageContext) -> None:
    """Only one upload runs at a time, so we must end the run of a copy that has died."""
    async with visit.case_service.database.connection() as connection:
        await execute(connection, SQL["end_abandoned_uploads"])


async def _form_page(visit: PageContext, status: int = 200) -> Response:
    await _end_abandoned(visit)
    connectors = [reader.connector for reader in statement_readers(all_connectors()).values()]
    return visit.page(
        "uploads", status, uploads=await visit.rows("recovery", "uploads"), connectors=connectors
    )


@router.get("/reconcile")
async def upload_form(visit: SignedIn) -> Response:
    return await _form_page(visit)


@router.post("/reconcile")
async def upload(visit: SignedIn) -> Response:
    form = await visit.form(MAX_FILE_BYTES + MAX_BODY_BYTES)
    options, file = _Options.model_validate(filled(form)), form.get("statement")
    if not isinstance(file, UploadFile) or not file.filename:
        raise Problem(422, "invalid_field", "Choose a statement to upload.")
    name = "".join(filter(str.isprintable, file.filename))[-140:]
    try:
        content = await file.read()
        statements = await asyncio.to_thread(
            read_statements, content, name, all_connectors(), options.connector
        )
    except Fatal as error:
        visit.notice = Banner(str(error), "bad")
        return await _form_page(visit, 422)
    finally:
        await file.close()
    await _end_abandoned(visit)
    async with visit.case_service.database.transaction() as connection:
        id_ = await fetch_value(
            connection, SQL["start_upload"], operator=visit.operator, name=name, applying=options.apply
        )
        if id_ is None:
            raise Problem(
                409, "already_running", "Another statement is being reconciled. Wait for it to end."
            )
        await audit(connection, visit.operator, "statement.uploaded", [name])
    response = await visit.done(
        f"/reconcile/{id_}", Banner("The statement was read. You can leave this page.")
    )
    response.background = BackgroundTask(_run, visit, id_, statements, options)
    return response


async def _run(visit: PageContext, id_: int, statements: list[ConnectorStatement], options: _Options) -> None:
    settings, stage = visit.console.settings, "Starting"

    def progress(name: str, done: int, total: int) -> None:
        nonlocal stage
        stage = f"{name}: {done:,} of {total:,}" if total else name

    async def save(query: str, **values: object) -> None:
        with contextlib.suppress(Outage):  # the run then shows as interrupted
            async with visit.case_service.database.connection() as connection:
                await execute(connection, SQL[query], id=id_, **values)

    reconciling = reconcile(
        settings,
        since=datetime.combine(options.since, time.min, settings.time_zone) if options.since else None,
        statements=statements,
        ask_providers=False,  # the console has no provider credentials
        database_role="console",
        apply=Applying(visit.operator, None) if options.apply else None,
        progress=progress,
    )
    # It runs in a thread with its own event loop, so that a long comparison does not stall other pages.
    running = asyncio.create_task(asyncio.to_thread(asyncio.run, reconciling))
    while not (await asyncio.wait([running], timeout=2))[0]:
        await save("advance_upload", stage=stage)
    try:
        await save("end_upload", failure=None, report=running.result().model_dump_json())
    except (Fatal, Outage, Problem) as error:
        await save("end_upload", failure=str(error), report=None)


async def _find(visit: PageContext, id_: int) -> tuple[dict[str, Any], Report | None]:
    await _end_abandoned(visit)
    rows = await visit.rows("recovery", "upload", id=id_)
    if not rows:
        raise Problem(404, "upload_not_found", "No statement was uploaded under this number.")
    return rows[0], Report.model_validate_json(rows[0]["report"]) if rows[0]["report"] else None


@router.get("/reconcile/{number}")
async def report_page(visit: SignedIn, number: UploadId) -> Response:
    row, report = await _find(visit, number)
    return visit.page("report", upload=row, report=report, most=_DIFFERENCES_SHOWN)


@router.get("/reconcile/{number}/differences.csv")
async def differences(visit: SignedIn, number: UploadId) -> Response:
    _, report = await _find(visit, number)
    if report is None:
        raise Problem(404, "report_not_found", "This reconciliation has no report.")
    headers = spreadsheet.download_headers("differences.csv")
    return Response(report.to_csv(), headers=headers, media_type=spreadsheet.MEDIA_TYPE)
