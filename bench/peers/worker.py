"""One process of a peer: set aside, call the bank, post. Runs in the peers' own venv.

Says `ready`, waits for a line, pays its share and says `done`. Neither peer pays for an API or a queue.
"""

import asyncio
import os
import sys
import uuid

import aiohttp
import uvloop
from psycopg_pool import AsyncConnectionPool

CENTS = 1000
DATABASE_URL = os.environ["PEER_DATABASE_URL"]


def steps(pool: AsyncConnectionPool, bank: aiohttp.ClientSession):
    async def set_aside(payment_id: str) -> None:
        async with pool.connection() as connection:
            await connection.execute("select peer.set_aside(%s::uuid, %s::bigint)", [payment_id, CENTS])

    async def call(payment_id: str) -> str:
        transfer = {
            "source_account_number_id": os.environ["PAYONCE_INCREASE__SOURCE_ACCOUNT_NUMBER_ID"],
            "amount": CENTS,
            "creditor_name": "Acme Supplies",
            "unstructured_remittance_information": "Invoice 1042",
            "external_account_id": "account-001",
        }
        key = {"Idempotency-Key": f"peer-{payment_id}"}
        async with bank.post("/real_time_payments_transfers", json=transfer, headers=key) as reply:
            return (await reply.json())["id"]

    async def post(payment_id: str, transfer_id: str) -> None:
        async with pool.connection() as connection:
            await connection.execute(
                "select peer.post(%s::uuid, %s::bigint, %s)", [payment_id, CENTS, transfer_id]
            )

    return set_aside, call, post


def plain(set_aside, call, post):
    async def pay(payment_id: str) -> None:
        await set_aside(payment_id)
        await post(payment_id, await call(payment_id))

    return pay


def durable(*job):
    from dbos import DBOS, SetWorkflowID

    config = {"name": "peer", "system_database_url": DATABASE_URL, "log_level": "WARNING"}
    DBOS(config=config | {"executor_id": str(uuid.uuid4()), "sys_db_pool_size": 20})
    workflow = DBOS.workflow()(plain(*(DBOS.step()(step) for step in job)))
    DBOS.launch()

    async def pay(payment_id: str) -> None:
        with SetWorkflowID(payment_id):
            await workflow(payment_id)

    return pay


async def main(peer: str, count: int, at_once: int) -> None:
    bank = aiohttp.ClientSession(
        os.environ["PAYONCE_INCREASE__BASE_URL"],
        headers={"Authorization": f"Bearer {os.environ['PAYONCE_INCREASE__API_KEY']}"},
        connector=aiohttp.TCPConnector(limit=0),
        raise_for_status=True,
    )
    async with (
        bank,
        AsyncConnectionPool(DATABASE_URL, min_size=4, open=False, kwargs={"autocommit": True}) as pool,
    ):
        pay = {"dbos": durable, "plain": plain}[peer](*steps(pool, bank))
        left = iter(range(count))

        async def keep_paying() -> None:
            for _ in left:
                await pay(str(uuid.uuid4()))

        print("ready", flush=True)
        sys.stdin.readline()
        await asyncio.gather(*(keep_paying() for _ in range(at_once)))
        print("done", flush=True)
    os._exit(0)  # DBOS's threads would keep the process alive


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
