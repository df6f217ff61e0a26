"""The monitor's own HTTP server, which is not the one that the other processes share."""

import asyncio

from payonce.local.folder import free_port
from payonce.monitor.service import _serve_http
from payonce.runtime.settings import ProcessSettings


async def test_headers_that_stall_lose_their_connection(monkeypatch):
    loop = asyncio.get_running_loop()
    settings = ProcessSettings(kafka={"bootstrap_servers": "unused"}, port=free_port())
    await _serve_http(settings, monitor=None)
    reader, writer = await asyncio.open_connection(settings.host, settings.port)
    writer.write(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /healthz HTTP/1.1\r\nCookie: ")
    await reader.readuntil(b'"ok"}')

    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + 31)
    assert await asyncio.wait_for(reader.read(), 10) == b""
    writer.close()
