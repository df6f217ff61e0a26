"""Serves the providers' simulators and the control API on one port."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web

from payonce.providers.interface import AnyConnector
from payonce.simulation.control import ControlApi
from payonce.simulation.engine import Engine, combined_switches
from payonce.simulation.history import History
from payonce.simulation.installed import installed_simulators
from payonce.simulation.listener import Listener


@asynccontextmanager
async def serving(port: int, folder: Path, connectors: Sequence[AnyConnector]) -> AsyncIterator[str]:
    """Yields the server's URL. Port 0 takes a free port. Each connector must have a different provider."""
    async with AsyncExitStack() as cleanup:
        classes = installed_simulators()
        switches = combined_switches(classes[connector.provider].switches_class for connector in connectors)
        engine = Engine(History(folder), switches())
        cleanup.push_async_callback(engine.close)
        app = web.Application()
        for connector in connectors:
            simulator = classes[connector.provider](engine, connector)
            engine.add(simulator)
            app.add_routes(simulator.routes())
            await simulator.start()
            cleanup.push_async_callback(simulator.close)

        # The spare port keeps the control API reachable while the main port refuses connections.
        main, spare = Listener(port), Listener(0)
        outage: asyncio.Task[None] | None = None

        async def reopen_after(seconds: float) -> None:
            await asyncio.sleep(seconds)
            await main.open(server)

        async def refuse_connections(seconds: float) -> str:
            nonlocal outage
            if outage:
                outage.cancel()
            if seconds:
                main.refuse(server)
                outage = asyncio.create_task(reopen_after(seconds))
            else:
                await main.open(server)
            return spare.url

        app.add_routes(ControlApi(engine, refuse_connections).routes())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, keepalive_timeout=75)
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        if runner.server is None:
            raise RuntimeError("aiohttp made no server")
        server = runner.server
        try:
            engine.resume()
            await spare.open(server)
            await main.open(server)
            yield main.url
        finally:
            if outage:
                outage.cancel()
            main.close()
            spare.close()
