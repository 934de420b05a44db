"""Loopback ports that stay ours while their server is down."""

import socket


def reserve_port() -> socket.socket:
    """Bound but not listening: connections are refused, and a server with SO_REUSEADDR may still bind."""
    reservation = socket.socket()
    reservation.bind(("127.0.0.1", 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation
