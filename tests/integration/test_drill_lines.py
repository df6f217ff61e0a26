"""A drill proves nothing unless its lines really break."""

import socket

import pytest

from payonce.local.drill.lines import Line, switchboard
from payonce.local.folder import HOST, free_port


@pytest.fixture
def call():
    """A line whose first port is dead, with both ends of a connection through it."""
    with switchboard() as loop, socket.create_server((HOST, 0)) as server:
        line = Line(loop, [server.getsockname()[1], free_port()])
        with socket.create_connection((HOST, line.port), timeout=30) as near, server.accept()[0] as far:
            far.settimeout(30)
            near.sendall(b"ping")
            assert far.recv(10) == b"ping"
            yield line, near, far


def test_a_stall_delivers_late_even_if_the_caller_has_left(call):
    line, near, far = call
    line.set("stall")
    near.sendall(b"pay")
    near.close()
    far.settimeout(0.3)
    with pytest.raises(TimeoutError):
        far.recv(10)
    far.settimeout(30)
    line.set("up")
    assert (far.recv(10), far.recv(10)) == (b"pay", b"")


def test_a_cut_ends_old_connections_and_new_ones(call):
    line, near, far = call
    line.set("cut")
    with socket.create_connection((HOST, line.port), timeout=30) as new:
        assert [end.recv(10) for end in (near, far, new)] == [b""] * 3
