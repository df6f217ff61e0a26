"""How commands find a deployment, talk to it and print what it said."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from payonce.cli.output import print_table
from payonce.cli.target import Target, is_stopped_stack
from payonce.client.http import Client, Refused, path
from payonce.local.folder import free_port
from payonce.runtime.errors import Fatal

LOCAL = {"PAYONCE_LEDGER_URL": "http://127.0.0.1:1", "PAYONCE_OPERATOR_KEY": "local"}
DEPLOYMENT = {"PAYONCE_LEDGER_URL": "http://127.0.0.1:2", "PAYONCE_OPERATOR_KEY": "theirs"}


@pytest.fixture
def stack_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PAYONCE_DIR": str(tmp_path)})
    (tmp_path / "environment.json").write_text(json.dumps(LOCAL))
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "with_dir", "expected"),
    [
        ({}, False, LOCAL),
        ({"PAYONCE_OPERATOR_KEY": "second"}, False, LOCAL | {"PAYONCE_OPERATOR_KEY": "second"}),
        (DEPLOYMENT, False, DEPLOYMENT),
        (DEPLOYMENT, True, LOCAL),
    ],
)
def test_settings_name_a_deployment_unless_dir_names_a_stack(stack_folder, variables, with_dir, expected):
    os.environ.update(variables)
    assert Target(stack_folder if with_dir else None).ledger().url == expected["PAYONCE_LEDGER_URL"]
    assert os.environ["PAYONCE_OPERATOR_KEY"] == expected["PAYONCE_OPERATOR_KEY"]


@pytest.mark.parametrize(
    ("address", "missing"),
    [("PAYONCE_LEDGER_URL", "PAYONCE_OPERATOR_KEY"), ("PAYONCE_INGEST_URL", "PAYONCE_LEDGER_URL")],
)
def test_a_local_stack_never_fills_in_for_a_deployment(stack_folder, address, missing):
    os.environ[address] = "http://127.0.0.1:2"
    with pytest.raises(Fatal, match=f"set {missing} too"):
        Target().ledger()


def test_a_mistyped_url_is_named():
    with pytest.raises(Fatal, match="localhost:80a is not a URL"):
        Client("http://localhost:80a", "key")


@pytest.fixture
def api():
    """Gives `api.replies` in turn, where None cuts the line, and notes each request in `api.seen`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.path, self.headers["Idempotency-Key"], body))
            if reply := server.replies.pop(0):
                status, content = reply
                self.send_response(status)
                self.send_header("Content-Type", f"application/{'problem+' * (status >= 400)}json")
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{server.server_port}", "key") as server.client:
            yield server
        server.shutdown()


def test_a_write_is_repeated_with_the_same_key_and_bytes(api):
    api.replies = [None, (503, {}), (200, {"done": True})]
    assert api.client.post("/api/Deposits", {"amount": "1.00"}) == {"done": True}
    assert api.seen == [api.seen[0]] * 3
    assert api.seen[0][1]


@pytest.mark.parametrize("earlier", [[], [None]])
def test_a_refusal_says_so_when_an_earlier_try_may_have_acted(api, earlier):
    api.replies = [*earlier, (422, {"code": "invalid_field", "detail": "amount: too large"})]
    with pytest.raises(Refused, match="amount: too large") as refusal:
        api.client.post("/api/Deposits")
    assert ("may have been carried out" in str(refusal.value)) == bool(earlier)


def test_an_absent_server_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Fatal, match=f"No answer from {url}"):
        Client(url, "key", patience_seconds=0).get("/api/Cases")


def test_pages_are_followed_and_an_id_stays_in_its_segment(api):
    api.replies = [(200, {"items": [1, 2], "nextCursor": "c"}), (200, {"items": [3], "nextCursor": None})]
    assert list(api.client.items(path("/api/Wallets/{}/entries", "../a?b"), limit=2)) == [1, 2, 3]
    assert api.seen[1][0] == "/api/Wallets/%2E%2E%2Fa%3Fb/entries?limit=2&cursor=c"


def test_a_table_shows_text_whole_and_as_it_is(capsys):
    print_table([{"name": "[red]:smile:\x1b[2J" + "x" * 200}], {"Name": "name"})
    assert "[red]:smile:\\x1b[2J" + "x" * 200 in capsys.readouterr().out


def test_the_help_imports_nothing_heavy():
    script = "import sys, payonce.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "payonce.cli.main" in loaded
    assert not {"pydantic", "httpx", "psycopg", "confluent_kafka", "psutil", "rattler"} & set(loaded)


def test_a_stopped_stack_is_not_started_with_another_deployments_store(tmp_path, monkeypatch):
    (tmp_path / "postgres").mkdir()
    monkeypatch.setenv("PAYONCE_DIR", str(tmp_path))
    assert is_stopped_stack(None)

    monkeypatch.setenv("PAYONCE_KAFKA__BOOTSTRAP_SERVERS", "127.0.0.1:1")
    assert not is_stopped_stack(None)
    with pytest.raises(Fatal, match="Unset it"):
        is_stopped_stack(tmp_path)
