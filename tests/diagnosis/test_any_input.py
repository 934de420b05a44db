"""Logs that are large, hostile or damaged."""

import dataclasses
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.diagnosis.analysis import diagnose
from orchestrator.diagnosis.catalogue import BY_ID
from orchestrator.diagnosis.excerpts import BLOCK_BYTES, read_excerpts
from orchestrator.diagnosis.live import LiveScanner
from orchestrator.diagnosis.stacks import diagnose_stacks
from tests.diagnosis import test_layouts, test_root_cause, test_stacks
from tests.diagnosis.logs import HANDLER, OOM, STEPS, explain, traceback

GROUP = (
    "  + Exception Group Traceback (most recent call last):\n  | ExceptionGroup: a\n  +-+---- 1 ----\n"
    "    | KeyError: 1\n    +------\nterminate called after throwing an instance of 'E'\n  what():  a\n"
    "╭─ Traceback (most recent call last) ─╮\n│ /a.py:1 in f │\n│ ❱ 1 f() │\n╰──╯\n"
    "Fatal Python error: Aborted\n"
)
LOGS = [
    *(log for log, _, _ in test_root_cause.CAUSES.values()),
    *test_root_cause.HEALTHY.values(),
    *(test_layouts.IPYTHON, test_layouts.PYTEST, test_layouts.RAY, test_layouts.POOL, test_layouts.RECORDED),
    test_stacks.faulthandler_dump(test_stacks.AUTOGRAD, [], test_stacks.COMPILER),
    test_stacks.py_spy_dump([], test_stacks.AUTOGRAD),
    GROUP,
]
LINES = sorted({line.encode() for log in LOGS for line in log.splitlines(keepends=True)})
PIECES = st.one_of(
    st.sampled_from(LOGS).map(str.encode),
    st.sampled_from(LINES),
    st.builds(
        lambda line, cut: line[:cut] + b"\x1b]0;\x07\x9b\x00\xe2\x80\xae" + line[cut:],
        st.sampled_from(LINES),
        st.integers(0, 60),
    ),
    st.binary(max_size=20),
)


def texts(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)
    elif isinstance(value, str):
        yield value


def assert_fit_to_show(finding):
    record = dataclasses.asdict(finding)
    assert finding.kind in BY_ID
    assert all(text.isprintable() for text in texts(record))
    assert len(json.dumps(record, ensure_ascii=False)) < 150_000


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(PIECES, max_size=12).map(b"".join), st.sampled_from([None, 0, 1, 137]))
def test_any_mixture(log, exit_code):
    finding = explain(log, exit_code)
    assert_fit_to_show(finding)
    assert not exit_code or finding.kind != "none"
    assert all(log.count(b"\n", 0, evidence.offset) + 1 == evidence.line for evidence in finding.evidence)
    assert_fit_to_show(diagnose_stacks(log.decode(errors="replace")))
    assert (LiveScanner().feed(log) or "").isprintable()


@pytest.mark.parametrize(
    "unit", ["a", "A", "a.", "/a", "0", " ", "^", "_", "'", "[", "Error", "loss ", "\x1b[", 'File "']
)
def test_endless_repetition(unit):
    """A pattern that backtracks badly would run into the suite's timeout."""
    run = unit * (100_000 // len(unit))
    log = traceback(f"ValueError: {run}", [(run, 1, "<module>", run)]).replace("\n", f"\n{run}\n", 2)
    finding = explain(log, 1)
    assert_fit_to_show(finding)
    assert finding.exception == "ValueError"


def test_thousands_of_crash_reports():
    report = 'Fatal Python error: Bus error\nStack (most recent call first):\n  File "a", line 1 in f\n'
    assert explain(report * 5000).frames[0].function == "f"


class Trickle(io.RawIOBase):
    """A pipe: it cannot seek, and gives less than was asked for."""

    def __init__(self, data):
        self.source = io.BytesIO(data)

    def read(self, size):
        return self.source.read(min(size, 5000))


FILLER = b"x" * 990 + b" step 7 loss 1.0\n"
MEGABYTE = FILLER * 1000


@pytest.mark.parametrize("shift", [-300, -100, -20, 0])
def test_cause_in_the_middle_across_a_block_boundary(shift):
    before = MEGABYTE[: 10 * BLOCK_BYTES + shift - 1] + b"\n"
    log = before + traceback(OOM).encode() + MEGABYTE
    finding = diagnose(Trickle(log))
    assert (finding.kind, len(finding.frames)) == ("cuda-oom", 2)
    [evidence] = finding.evidence
    assert log[evidence.offset :].startswith(OOM.encode())
    assert evidence.line == before.count(b"\n") + 6


def test_flood_of_handled_errors_hides_no_death():
    flood = (traceback("OSError: bad row", HANDLER).encode() + FILLER * 4) * 400
    death = "Exception in thread w:\n" + traceback(OOM, HANDLER) + STEPS
    assert explain(flood + death.encode() + flood).kind == "cuda-oom"
    assert explain(flood * 2).kind == "none"


def test_little_is_kept_of_a_large_log():
    errors = "".join(traceback(f"KeyError: {'ghijklmnop'[n % 10] * (n % 17)}") for n in range(5000)).encode()
    excerpts = read_excerpts(io.BytesIO(errors * 20))
    assert sum(len(excerpt.data) for excerpt in excerpts) < 2 * len(errors) + 2**20
