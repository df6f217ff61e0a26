"""A second app has a simulator of its own, and a plug-in brings its simulator with no edit to Payonce."""

import re
from pathlib import Path

import httpx
import pytest

from tests.support import eventually
from tests.support.second_app import second_app
from tests.support.simulated import B2C, new_id, simulated

CONNECTORS = """
from payonce.increase.connector import IncreaseConnector

class Acme(IncreaseConnector):
    simulator_class = "acme_simulator:AcmeSimulator"

class Bare(IncreaseConnector):
    simulator_class = None
"""


def test_a_second_app_has_its_own_credentials_faults_and_receipts(tmp_path):
    with (
        simulated(tmp_path / "first") as first,
        second_app(tmp_path) as wages,
        httpx.Client(base_url=wages.url, trust_env=False) as http,
    ):
        login = wages.setting("CONSUMER_KEY"), wages.setting("CONSUMER_SECRET")
        token = http.get("/oauth/v1/generate?grant_type=client_credentials", auth=login).json()[
            "access_token"
        ]

        def pay(payment, token=token):
            url = f"{first.public_url}/callbacks/daraja-1a2b3c4d/{payment}/1/payout"
            body = {
                "OriginatorConversationID": payment,
                "InitiatorName": wages.setting("INITIATOR_NAME"),
                "SecurityCredential": wages.setting("SECURITY_CREDENTIAL"),
                "CommandID": "BusinessPayment",
                "Amount": 1200,
                "PartyA": wages.setting("PAYOUT_SHORTCODE"),
                "PartyB": "254110000456",
                "Remarks": "Wages",
                "ResultURL": url,
                "QueueTimeOutURL": url,
            }
            return http.post(B2C, json=body, headers={"Authorization": f"Bearer {token}"}).status_code

        paid, throttled = new_id(), new_id()
        assert pay(new_id(), first.token) == 401
        first.control.fault("quota")
        assert (first.payout(new_id()).status_code, pay(paid)) == (500, 200)
        first.control.heal()
        wages.simulator.fault("rate_limit", payment_id=throttled)
        assert (pay(throttled), first.payout(throttled).status_code) == (429, 200)

        [callback] = eventually(lambda: first.received(paid))
        [movement] = wages.simulator.movements(paid)
        assert callback["Result"]["TransactionID"] == movement["receipt"]
        assert (first.moved(paid), first.moved(throttled)) == ([], [120000])
        assert f"Short Code:,{wages.setting('SHORTCODE')}" in wages.simulator.statement().decode()

        def fourth_characters(simulator):
            return "".join(
                simulator.plant(provider="mpesa", amount_minor=100)["receipt"][3] for _ in range(30)
            )

        assert fourth_characters(first.control).isalpha()
        assert fourth_characters(wages.simulator).isdigit()


def test_the_manuals_example_simulator_runs_beside_the_built_in_ones(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/simulators.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", manual.partition("## Writing a simulator")[2], re.DOTALL)
    (tmp_path / "acme_simulator.py").write_text(example)
    (tmp_path / "acme.py").write_text(CONNECTORS)
    (metadata := tmp_path / "acme-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[payonce.providers]\nacme = acme:Acme\nbare = acme:Bare\n")
    urls = dict.fromkeys(("PAYONCE_ACME__BASE_URL", "PAYONCE_BARE__BASE_URL"), "http://127.0.0.1")

    with simulated(tmp_path / "data", PYTHONPATH=str(tmp_path), **urls) as sim:

        def wire(payment, account="DE01"):
            body = {"id": payment, "account": account, "cents": 700}
            return sim.http.post("/acme/wires", json=body).status_code

        sim.control.fault("cut_after_acting", "stay_pending", provider="acme", times=1)
        assert sim.transfer(new_id()).status_code == 200
        with pytest.raises(httpx.ReadError):
            wire(held := new_id())
        assert sim.moved(held) == []
        sim.control.release(held)
        assert sim.moved(held) == [700]

        rejected, throttled = new_id(), new_id()
        assert (wire(rejected, "ACME9905"), sim.moved(rejected)) == (202, [])
        assert [wire(throttled, "ACME9910") for _ in range(3)] == [429, 429, 202]
        sim.rest()
        assert sim.control.summary()["totals"]["EUR"] == {"payout": {"count": 2, "amountMinor": 1400}}

        listed = {each["name"]: each for each in sim.http.get("/simulator/behaviours").json()["items"]}
        assert listed["delay"]["providers"] == ["acme", "increase", "mpesa"]
        assert listed["empty_float"]["rails"] == ["transfer", "b2c", "reversal"]
        for words, refused in {
            "acme has no firewall": lambda: sim.control.fault("firewall", provider="acme"),
            "provider is one of acme, increase, mpesa": lambda: sim.control.fault("delay", provider="bare"),
            "cannot plant": lambda: sim.control.plant(provider="acme", amount_minor=1),
            "no statement": lambda: sim.control.statement(provider="acme"),
            "layout is one of classic, newer": lambda: sim.control.statement("modern"),
        }.items():
            with pytest.raises(ValueError, match=words):
                refused()
