"""Takes the guard named in WITHOUT_GUARD out of each service that starts with this folder on PYTHONPATH.

It is done from outside so that the product holds no switch that could turn a guard off.
"""

import os
import sys


def resend_on_timeout():
    """A call that got no reply is taken for one that was never sent."""
    from payonce.providers.transport import Transport
    from payonce.schemas.evidence import Finding, Outcome

    send = Transport.send

    async def hopeful_send(*arguments, **named):
        reply = await send(*arguments, **named)
        timed_out = isinstance(reply, Finding) and reply.reason == "timeout"
        return reply.model_copy(update={"outcome": Outcome.NOT_SENT}) if timed_out else reply

    Transport.send = hopeful_send


def no_catch_up():
    """A service trusts its database, even one that a failover has set back."""
    from payonce.runtime.publisher import Publisher

    async def skip(*_):
        pass

    Publisher._catch_up = skip


def no_version_rule():
    """The ledger takes each snapshot as the newest."""
    from payonce.ledger import payments

    decide = payments.decide

    def decide_in_order_of_arrival(books, known, snapshots):
        versions = {payment_id: judged.version for payment_id, judged in known.items()}
        renumbered = []
        # Renumbered, or the database's own unique index would refuse what the rule let through.
        for snapshot in snapshots:
            versions[snapshot.payment_id] = version = max(
                snapshot.version, versions.get(snapshot.payment_id, 0) + 1
            )
            renumbered.append(snapshot.model_copy(update={"version": version}))
        decide(books, known, renumbered)

    payments.decide = decide_in_order_of_arrival


if sys.orig_argv[-3:-1] == ["payonce.cli", "run"]:
    globals()[os.environ["WITHOUT_GUARD"]]()
