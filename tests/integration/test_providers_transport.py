"""A request is "not sent" only if the server cannot have read it. Each case runs on real sockets."""

import asyncio
import socket
import ssl
import struct
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from payonce.providers.transport import Transport
from payonce.schemas.base import utc_now
from tests.support.adapters import http_reply, scripted_server


@asynccontextmanager
async def transport_to(url, timeout=5, method="POST"):
    transport = Transport(url, timeout)
    try:
        yield lambda **options: transport.send(method, "/pay", body=b'{"amount":1}', **options)
    finally:
        await transport.close()


async def ok(request, writer):
    writer.write(http_reply({}))


async def reset(request, writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


def closing_after(data):
    async def answer(request, writer):
        writer.write(data)
        writer.close()

    return answer


async def silence(request, writer):
    pass


async def drip(request, writer):
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
    while True:
        writer.write(b" ")
        await writer.drain()
        await asyncio.sleep(0.02)


async def test_a_refused_connection_is_not_sent():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        async with transport_to(f"http://127.0.0.1:{bound.getsockname()[1]}") as send:
            finding = await send()
    assert (finding.outcome, finding.reason) == ("not_sent", "unreachable")


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_handshake_that_fails_or_hangs_is_not_sent(hangs):
    writers = []

    def greet(reader, writer):
        writers.append(writer)
        writer.write(b"" if hangs else b"HTTP/1.1 400 Not TLS\r\n\r\n")

    with closing(await asyncio.start_server(greet, "127.0.0.1", 0)) as server:
        async with transport_to(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", timeout=1) as send:
            finding = await send()
    for writer in writers:
        writer.close()
    assert (finding.outcome, finding.reason) == ("not_sent", "unreachable")


@pytest.mark.parametrize("reused", [False, True], ids=["new connection", "reused connection"])
@pytest.mark.parametrize(
    ("misbehave", "reason"),
    [
        pytest.param(reset, "connection_lost", id="reset"),
        pytest.param(closing_after(b""), "connection_lost", id="closed"),
        pytest.param(closing_after(http_reply({"id": 1})[:-3]), "connection_lost", id="half a body"),
        pytest.param(closing_after(b"\x00not HTTP\r\n\r\n"), "connection_lost", id="not HTTP"),
        pytest.param(closing_after(http_reply(b" " * 5 * 2**20)), "unreadable", id="endless"),
        pytest.param(silence, "timeout", id="no answer"),
        pytest.param(drip, "timeout", id="a byte at a time"),
    ],
)
async def test_a_request_that_was_read_is_unknown_and_is_never_repeated(misbehave, reason, reused):
    script, writers = [ok] * reused + [misbehave], set()

    async def answer(request, writer):
        writers.add(writer)
        await script.pop(0)(request, writer)

    timeout = 1.5 if reason == "timeout" else 5
    async with scripted_server(answer) as (url, requests), transport_to(url, timeout) as send:
        if reused:
            assert (await send()).status == 200
        finding = await send()
    assert (finding.outcome, finding.reason) == ("unknown", reason)
    assert (len(requests), len(writers)) == (1 + reused, 1)


@pytest.mark.parametrize("method", ["PUT", "DELETE", "GET"])
async def test_a_submission_is_not_repeated_whatever_its_method(method):
    script = [ok, closing_after(b""), ok]

    async def answer(request, writer):
        await script.pop(0)(request, writer)

    async with scripted_server(answer) as (url, requests), transport_to(url, method=method) as send:
        await send()
        finding = await send(lease_holds=lambda: True)
    assert len(requests) == 2
    assert (finding.outcome, finding.reason) == ("unknown", "connection_lost")


async def test_a_lease_that_is_over_stops_the_write_and_no_later_call():
    async with scripted_server(ok) as (url, requests), transport_to(url) as send:
        finding = await send(lease_holds=lambda: False)
        assert (await send()).status == 200
    assert (finding.outcome, finding.reason, len(requests)) == ("not_sent", "lease_over", 1)


async def test_the_lease_is_checked_once_the_connection_is_made():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        accepted = []

        def lease_holds():
            accepted.append(listener.accept()[0])  # raises unless the client has connected
            return False

        async with transport_to(f"http://127.0.0.1:{listener.getsockname()[1]}") as send:
            assert (await send(lease_holds=lease_holds)).reason == "lease_over"
    with accepted[0] as connection:
        assert connection.recv(1) == b""


async def test_no_redirect_is_followed_and_no_cookie_kept():
    async def redirect(request, writer):
        writer.write(http_reply(b"", 307, "Location: /again\r\nSet-Cookie: session=1\r\n"))

    # By name, because no client keeps a bare address's cookies.
    async with (
        scripted_server(redirect) as (url, requests),
        transport_to(url.replace("127.0.0.1", "localhost")) as send,
    ):
        assert [(await send()).status for _ in range(2)] == [307, 307]
    assert len(requests) == 2 and requests[0] == requests[1]


async def test_calls_never_queue_for_a_connection():
    everyone = asyncio.Barrier(150)  # more than the libraries' default limit

    async def answer_when_all_have_come(request, writer):
        await everyone.wait()
        await ok(request, writer)

    async with scripted_server(answer_when_all_have_come) as (url, _), transport_to(url, timeout=20) as send:
        replies = await asyncio.gather(*(send() for _ in range(everyone.parties)))
    assert {reply.status for reply in replies} == {200}


@pytest.fixture
def certificate(tmp_path):
    """A file with a self-signed certificate for 127.0.0.1, and its key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=provider")
    now, day, pem = utc_now(), timedelta(days=1), serialization.Encoding.PEM
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "provider.pem").write_bytes(signed.public_bytes(pem) + secret)
    return tmp_path / "provider.pem"


async def test_nothing_goes_to_a_server_until_its_certificate_is_trusted(certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    script = [ok, reset]
    async with scripted_server(lambda *call: script.pop(0)(*call), context) as (url, requests):
        async with transport_to(url) as send:
            assert ((await send()).outcome, requests) == ("not_sent", [])
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with transport_to(url) as send:
            assert (await send()).status == 200
            assert ((await send()).outcome, len(requests)) == ("unknown", 2)
