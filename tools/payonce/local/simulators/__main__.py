"""`python -m payonce.local.simulators --port P --dir D`"""

import argparse
import asyncio
import gc
import signal
import sys
from pathlib import Path

import uvloop

from payonce.local.simulators.server import serving
from payonce.local.simulators.settings import Credentials
from payonce.runtime.errors import Fatal
from payonce.runtime.process import allow_many_sockets
from payonce.runtime.settings import load


async def _serve(port: int, folder: Path) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with serving(port, folder, load(Credentials)) as url:
        gc.freeze()  # what is loaded by now lives for good, and need not be scanned under load
        gc.set_threshold(300_000)  # nor need the calls in flight
        print(f"Simulators listening on {url}", flush=True)
        await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description="Increase and Daraja, simulated on loopback.")
    parser.add_argument("--port", type=int, required=True, help="0 takes a free one")
    parser.add_argument("--dir", type=Path, required=True, help="where the record of money moved is kept")
    arguments = parser.parse_args()
    try:
        allow_many_sockets()
        uvloop.run(_serve(arguments.port, arguments.dir))
    except (Fatal, OSError) as error:
        sys.exit(f"The simulators cannot run: {error}")


if __name__ == "__main__":
    main()
