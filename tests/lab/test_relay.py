import socket

import pytest


def connect(lab):
    return socket.create_connection(("127.0.0.1", lab.port), timeout=30)


def test_silence_holds_bytes_back_until_restored(own_lab):
    own_lab.relay.silence()
    with connect(own_lab) as connection:
        connection.settimeout(0.3)
        with pytest.raises(TimeoutError):
            connection.recv(4)
        own_lab.relay.restore()
        connection.settimeout(30)
        assert connection.recv(4) == b"SSH-"


def test_cut_ends_open_connections_and_refuse_new_ones_too(own_lab):
    with connect(own_lab) as connection, connection.makefile("rb") as replies:
        replies.readline()
        own_lab.relay.cut()
        assert replies.read() == b""
    own_lab.relay.refuse()
    with pytest.raises(ConnectionRefusedError):
        connect(own_lab)
    own_lab.relay.restore()
    with connect(own_lab) as connection:
        assert connection.recv(4) == b"SSH-"
