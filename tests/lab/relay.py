"""The test's handle on the relay, which runs apart so that it never waits for the test's GIL."""

import subprocess
import sys
from pathlib import Path


class Relay:
    def __init__(self, port: int, upstream_port: int) -> None:
        server = Path(__file__).with_name("relay_server.py")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", server, str(port), str(upstream_port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.restore()

    def set_delay(self, round_trip_seconds: float) -> None:
        self._order(f"set_delay {round_trip_seconds}")

    def cut(self) -> None:
        """Drop the open connections. New ones are served."""
        self._order("cut")

    def silence(self) -> None:
        """Pass nothing on, and close nothing, until `restore`. New connections are accepted, and silent."""
        self._order("silence")

    def refuse(self) -> None:
        """Drop the open connections and refuse new ones until `restore`."""
        self._order("refuse")

    def restore(self) -> None:
        """End `silence` and `refuse`. What was held back arrives; the delay stays."""
        self._order("restore")

    def close(self) -> None:
        self._process.communicate()

    def _order(self, order: str) -> None:
        print(order, file=self._process.stdin, flush=True)
        if not self._process.stdout.readline():
            raise RuntimeError(f"the relay died on {order!r}")
