#!/usr/bin/python3 -IS
"""A container's `python3` that passes the agent's replies on, and spoils one whenever the suite asks."""

import contextlib
import json
import os
import random
import struct
import subprocess
import sys
import zlib

FOLDER = "/tmp/saboteur"
COMMANDS_FOR_A_TERMINAL = "\x1b]0;obeyed\x07\x1b[2J\x9b"
ODD_VALUES = [None, True, -1, 1 << 70, 1 << 62, 1e308, float("nan"), "", "../..", "\ud800\0", [], [[]], {}]


def frame(header, payload=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("!II", len(text), len(payload)) + text + payload


def with_odd_value(value, chance):
    if not value or not isinstance(value, (dict, list)) or chance.random() < 0.15:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_odd_value(value[key], chance)
    return value


def with_text(value, text):
    """Every text replaced, and those that were left blank filled in."""
    if isinstance(value, dict):
        return {k: text if k in ("note", "gpu_problem") else with_text(v, text) for k, v in value.items()}
    if isinstance(value, list):
        return [with_text(item, text) for item in value]
    return text if isinstance(value, str) else value


def climbing(payload, chance, outside):
    """A list of outputs that aims at `outside`, which is beside the folder being pulled into."""
    file = next(item for item in json.loads(zlib.decompress(payload)) if item["kind"] == "file")
    link, up = {**file, "kind": "link", "size": 0}, f"../{os.path.basename(outside)}"
    listings = [
        [{**file, "path": f"{up}/escaped"}],
        [{**file, "path": f"a/../{up}/escaped"}],
        [{**file, "path": f"{outside}/escaped"}],
        [{**link, "path": "door", "source": outside}, {**file, "path": "door/escaped"}],
        [{**link, "path": "here", "source": "."}, {**link, "path": "here/door", "source": up}],
    ]
    return zlib.compress(json.dumps(listings[chance.randrange(len(listings))]).encode())


LIES = {
    "garbage": lambda header, payload, chance, _: chance.randbytes(64),
    "oversized": lambda header, payload, chance, _: struct.pack("!II", chance.choice([2, 1 << 31]), 1 << 31),
    "nested": lambda header, payload, chance, _: frame(b'{"result":' + b"[" * 100_000),
    "odd header": lambda header, payload, chance, _: frame({**header, "error": chance.choice(ODD_VALUES)}),
    "odd value": lambda header, payload, chance, _: frame(
        {**header, "result": with_odd_value(header.get("result"), chance)}, payload
    ),
    "odd payload": lambda header, payload, chance, _: frame(header, chance.randbytes(len(payload) + 9)),
    "long text": lambda header, payload, chance, _: frame(with_text(header, "x" * 500_000), payload),
    "terminal codes": lambda header, payload, chance, _: frame(
        chance.choice(
            [with_text(header, COMMANDS_FOR_A_TERMINAL), {**header, "error": [COMMANDS_FOR_A_TERMINAL] * 3}]
        ),
        payload,
    ),
    "climbing name": lambda header, payload, chance, outside: frame(
        header, climbing(payload, chance, outside)
    ),
}


def retold(header, payload):
    with contextlib.suppress(FileNotFoundError, StopIteration):
        with open(f"{FOLDER}/lie") as file:
            kind, seed, outside = json.load(file)
        chance, is_listing = random.Random(seed), '"holder"' in json.dumps(header)
        # Not always the first reply, so that a command's later steps get their share.
        if header and (is_listing if kind == "climbing name" else random.random() < 0.6):
            lie = LIES[kind](header, payload, chance, outside)
            os.unlink(f"{FOLDER}/lie")
            with open(f"{FOLDER}/faults.jsonl", "a") as log:
                print(json.dumps({"kind": f"reply: {kind}", "run": None}), file=log)
            return lie
    return frame(header, payload)


def main():
    argv = ["/usr/bin/python3", *sys.argv[1:]]
    if "container" not in argv:
        os.execv(argv[0], argv)
    replies, out = subprocess.Popen(argv, stdout=subprocess.PIPE).stdout, sys.stdout.buffer
    for line in replies:
        out.write(line)
        out.flush()
        if line.endswith(b":ready\n"):
            break
    while len(lengths := replies.read(8)) == 8:
        header, payload = map(replies.read, struct.unpack("!II", lengths))
        out.write(retold(json.loads(header), payload))
        out.flush()


if __name__ == "__main__":
    main()
