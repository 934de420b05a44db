"""Start a lab by hand: python -m tests.lab"""

import argparse
import contextlib
import shlex
import signal
import sys
import tempfile
from pathlib import Path

import yaml

from tests.lab import Lab, missing_requirements


def write_inventory(lab: Lab) -> Path:
    targets = {
        name: {"node": lab.name, "vmid": vmid, "venv": str(lab.venv)}
        for name, vmid in (("gpu-a", 200), ("gpu-b", 201))
    }
    inventory = {"default": "gpu-a", "nodes": {lab.name: lab.node_entry()}, "targets": targets}
    path = lab.folder / "inventory.yaml"
    path.write_text(yaml.safe_dump(inventory, sort_keys=False))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description="Run a lab until Ctrl-C.")
    parser.add_argument("--gpus", type=int, default=0, help="stand-in GPUs on the node")
    parser.add_argument("--pct-delay", type=float, default=0, help="seconds that pct takes to start")
    parser.add_argument("--round-trip", type=float, default=0, help="seconds that the relay adds")
    options = parser.parse_args()
    if missing := missing_requirements():
        sys.exit(missing)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="pct-lab-") as folder,
        Lab(Path(folder), gpus=options.gpus, pct_delay=options.pct_delay) as lab,
    ):
        lab.relay.set_delay(options.round_trip)
        print(write_inventory(lab), flush=True)
        print(f"Log in with: {shlex.join(lab.ssh_argv())}\nCtrl-C removes the lab.", file=sys.stderr)
        signal.pause()


if __name__ == "__main__":
    main()
