"""Both built-in providers pass the conformance tests that ship with the plug-in interface."""

import pytest

from payonce.providers.conformance import ConformanceTests, RunningSimulator
from payonce.providers.settings import variable_prefix
from payonce.schemas.requests import Counterparty
from tests.support.adapters import COUNTERPARTIES, provider_database
from tests.support.simulated import ENVIRONMENT, simulated


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    with simulated(tmp_path_factory.mktemp("conformance")) as sim:
        yield sim


class BuiltInProviderTests(ConformanceTests):
    @pytest.fixture
    def simulator(self, sim, public_url):
        def money_moved(payment):
            moved = sim.moved(payment.payment_id)
            # Increase's webhooks go to the address that the simulator was started with, so pass them on.
            while sim.posts:
                path, headers, body = sim.posts.pop(0)
                sim.http.post(public_url + path, headers=headers, content=body).raise_for_status()
            return moved

        sim.posts.clear()
        prefix = variable_prefix(self.provider)
        return RunningSimulator(
            url=sim.url,
            settings={
                name.removeprefix(prefix): value
                for name, value in ENVIRONMENT.items()
                if name.startswith(prefix)
            },
            money_moved=money_moved,
            decline=lambda payment: sim.control.fault("reject", payment_id=payment.payment_id),
        )


class TestIncrease(BuiltInProviderTests):
    provider = "increase"
    counterparty = Counterparty(**COUNTERPARTIES["USD"])
    callback_secrets = ("WEBHOOK_SECRET",)

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def transfers_finish_after_the_reply(cls, sim):
        """The simulator sends a webhook only for a transfer that was pending."""
        faults = sim.control.fault("complete_later", provider="increase", seconds=0.001)
        yield
        sim.control.clear(*faults)


class TestMpesa(BuiltInProviderTests):
    provider = "mpesa"
    counterparty = Counterparty(account="0700 000 123")
    callback_secrets = ("CALLBACK_SECRET",)

    @pytest.fixture(scope="class")
    @classmethod
    def database_url(cls, stores):
        with provider_database(stores) as settings:
            yield settings.database_url.get_secret_value()
