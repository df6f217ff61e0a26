import pytest
from examplepay.simulator import Simulator

from payonce.providers.conformance import ConformanceTests, RunningSimulator
from payonce.schemas.requests import Counterparty


class TestExamplePay(ConformanceTests):
    provider = "examplepay"
    counterparty = Counterparty(account="ex 1234 5678")
    callback_secrets = ("CALLBACK_SECRET",)

    @pytest.fixture
    def simulator(self):
        with Simulator() as simulator:
            yield RunningSimulator(
                url=simulator.url,
                settings=simulator.settings,
                money_moved=lambda payment: simulator.money_moved(payment.payment_id),
                decline=lambda payment: simulator.to_decline.add(payment.payment_id),
            )
