"""Finds the payments that were made before their connector's URL or account changed.

The present account's list or statement cannot be expected to have them, so their absence proves nothing.
"""

import json

from payonce.providers.connector_store import askable_accounts
from payonce.providers.registry import Connectors
from payonce.reconciliation.workspace import Workspace


async def find_changed_accounts(work: Workspace, connectors: Connectors) -> dict[str, int]:
    """Fills the table `account_changed`. Returns how many of each connector's are in the run's range."""
    accounts = {
        name: await askable_accounts(work.connection, one, remember=False) for name, one in connectors.items()
    }
    await work.run("find_changed_accounts", accounts=json.dumps(accounts))
    await work.analyze("account_changed")
    return {row["connector"]: row["count"] for row in await work.fetch("count_changed_accounts")}
