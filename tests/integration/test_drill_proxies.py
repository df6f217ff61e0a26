"""A drill proves nothing unless its proxies really break."""

import socket

import pytest

from payonce.local.drill.proxies import Proxy, proxy_loop
from payonce.local.folder import HOST, free_port


@pytest.fixture
def call():
    """A proxy whose first port is dead, with both ends of a connection through it."""
    with proxy_loop() as loop, socket.create_server((HOST, 0)) as server:
        proxy = Proxy(loop, [server.getsockname()[1], free_port()])
        with socket.create_connection((HOST, proxy.port), timeout=30) as near, server.accept()[0] as far:
            far.settimeout(30)
            near.sendall(b"ping")
            assert far.recv(10) == b"ping"
            yield proxy, near, far


def test_a_stall_delivers_late_even_if_the_caller_has_left(call):
    proxy, near, far = call
    proxy.set("stall")
    near.sendall(b"pay")
    near.close()
    far.settimeout(0.3)
    with pytest.raises(TimeoutError):
        far.recv(10)
    far.settimeout(30)
    proxy.set("up")
    assert (far.recv(10), far.recv(10)) == (b"pay", b"")


def test_a_cut_ends_old_connections_and_new_ones(call):
    proxy, near, far = call
    proxy.set("cut")
    with socket.create_connection((HOST, proxy.port), timeout=30) as new:
        assert [end.recv(10) for end in (near, far, new)] == [b""] * 3
