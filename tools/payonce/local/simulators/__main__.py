"""`python -m payonce.local.simulators --port P --dir D [--connector NAME]`"""

import argparse
import asyncio
import gc
import signal
import sys
from pathlib import Path

import uvloop

from payonce.runtime.errors import Fatal
from payonce.runtime.process import allow_many_sockets
from payonce.simulation.installed import connectors_to_play
from payonce.simulation.server import serving


async def _serve(port: int, folder: Path, connector: str | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(port, folder, connectors_to_play(connector)) as url:
        # Garbage collection slows the server under load. It need not scan what is loaded by now, which
        # lives until the end, and it need not run often for the short-lived objects of calls.
        gc.freeze()
        gc.set_threshold(300_000)
        print(f"Simulators listening on {url}", flush=True)
        await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulates the installed providers on loopback.")
    parser.add_argument("--port", type=int, required=True, help="0 takes a free port")
    parser.add_argument("--dir", type=Path, required=True, help="where the record of money moved is kept")
    parser.add_argument(
        "--connector", metavar="NAME", help="simulate only this connector's provider, with its settings"
    )
    arguments = parser.parse_args()
    try:
        allow_many_sockets()
        uvloop.run(_serve(arguments.port, arguments.dir, arguments.connector))
    except (Fatal, OSError) as error:
        sys.exit(f"The simulators cannot run: {error}")


if __name__ == "__main__":
    main()
