"""One failure, however it is dressed."""

import io
import random

import pytest
from rich.console import Console

from orchestrator.diagnosis.finding import Frame
from tests.diagnosis.logs import MAIN, OOM, SITE, STEPS, THREAD, chain, explain, prefixed, traceback

MESSAGE = OOM.partition(": ")[2]
PREFIXES = [
    "",
    "[rank3]: ",
    "[default0]:",
    "[default0]:[rank0]: ",
    " 3: [rank3]: ",
    "[1,2]<stderr>:",
    "2026-03-01T10:00:{n}.123456789Z ",
    "2026-03-01T10:00:{n}.123456789Z stderr F ",
    "[2026-03-01 10:00:{n}] [rank1]: ",
    "Mar  1 10:00:{n} gpu-a python[812]: ",
    "\x1b[36mtrainer-1  | \x1b[0m",
    "trainer  | ",
    "2026-03-01 10:00:{n}.123456789  ",
    "    ",
    "\x1b[36m(TrainWorker pid=311, ip=192.0.2.7)\x1b[0m ",
    "(EngineCore_0 pid=9) ERROR 03-01 10:00:{n} [core.py:70] ",
    "[rank0]:E0301 10:00:{n}.100000 7 torch/run.py:5] ",
    "2026-03-01 10:00:{n},120 - train - ERROR - ",
    "gpu-a.example: [rank0]: ",
    "[pod/train-0/main] ",
    "{n}.5s {n} ",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_prefix(prefix, newline):
    log = prefixed(prefix, STEPS + traceback(OOM)).replace("\n", newline)
    finding = explain(log)
    assert (finding.kind, finding.exception, finding.message) == ("cuda-oom", "OutOfMemoryError", MESSAGE)
    assert finding.frames == [Frame(*frame) for frame in MAIN]
    assert finding.fingerprint == explain(traceback(OOM)).fingerprint
    evidence = finding.evidence[0]
    assert evidence.line == 8
    assert log.encode()[evidence.offset :].decode() == log.split("\n")[7] + "\n"


@pytest.mark.parametrize(
    "bar",
    [
        "\r 10%|#  | 1/10 [00:01<00:09,  1.00it/s, loss=2.1]",
        "\rEpoch 1: : 12it [00:03,  3.91it/s]",
        "\r 12/100 [==>.......] - ETA: 9s - loss: 0.31",
        "\x1b[2K\rEpoch 0/9 ━━━━━╸━━━━ 12/100 0:00:03 • 0:00:20",
    ],
)
@pytest.mark.parametrize("prefix", ["", "[rank0]: "])
def test_traceback_glued_to_a_bar(bar, prefix):
    finding = explain(bar + prefixed(prefix, traceback(OOM)) + bar + "\n")
    assert (finding.kind, finding.message, len(finding.frames)) == ("cuda-oom", MESSAGE, 2)


def test_log_cut_off_anywhere_above_the_error():
    log = traceback(OOM)
    for start in range(log.index("OutOfMemoryError")):
        assert explain(log[start:]).exception == "OutOfMemoryError", log[start:]


def test_exception_group_cut_off_at_any_line():
    lines = [
        "  + Exception Group Traceback (most recent call last):\n",
        *prefixed("  | ", traceback("ExceptionGroup: tasks (1 sub-exception)")).splitlines(keepends=True)[1:],
        "  +-+---------------- 1 ----------------\n",
        *prefixed("    | ", traceback(OOM)).splitlines(keepends=True),
        "    +------------------------------------\n",
    ]
    assert {explain("".join(lines[start:])).message for start in range(len(lines) - 3)} == {MESSAGE}


def test_other_output_between_the_lines():
    log = traceback(OOM).replace("\n", "\nINFO: step 5 loss 1.0\n", 5)
    finding = explain(log)
    assert (finding.message, len(finding.frames)) == (MESSAGE, 2)


def test_output_flushed_after_the_error_is_no_part_of_it():
    finding = explain(traceback("ValueError: bad split") + "warning: size mismatch for head\n" + STEPS)
    assert (finding.kind, finding.message) == ("user-error", "bad split")


@pytest.mark.parametrize("width", [40, 80, 200])
def test_rich(width):
    console = Console(file=io.StringIO(), width=width, force_terminal=True)
    try:
        raise RuntimeError(MESSAGE)
    except RuntimeError:
        console.print_exception(show_locals=True)
    finding = explain(console.file.getvalue())
    assert (finding.kind, finding.message) == ("cuda-oom", MESSAGE)
    assert [(frame.file, frame.function) for frame in finding.frames] == [(__file__, "test_rich")]
    assert explain(prefixed("trainer  | ", console.file.getvalue())).message == MESSAGE


IPYTHON = f"""\
---------------------------------------------------------------------------
OutOfMemoryError                          Traceback (most recent call last)
Cell In[3], line 2
      1 net = build()
----> 2 train(net)

File /srv/job/train.py:31, in main(net, steps)
     30 for batch in loader:
---> 31     out = net(batch)

OutOfMemoryError: {MESSAGE}
"""
LOGURU = f"""\
2026-03-01 10:00:00.120 | ERROR    | __main__:<module>:40 - An error has been caught in function '<module>'
Traceback (most recent call last):

> File "/srv/job/train.py", line 40, in <module>
    main()
    └ <function main at 0x7f00>

  File "/srv/job/train.py", line 31, in main
    out = net(batch)
          │   └ tensor([1.])
          └ Net()

{OOM}
"""
PYTEST = f"""\
=================================== FAILURES ===================================
__________________________________ test_step ___________________________________
tests/test_net.py:5: in test_step
    main()
/srv/job/train.py:31: in main
    out = net(batch)
E   {OOM}
=========================== short test summary info ============================
FAILED tests/test_net.py::test_step - torch.OutOfMemoryError: CUDA out of memory
========================= 1 failed, 3 passed in 2.10s ==========================
"""
HYDRA = (
    "Error executing job with overrides: ['lr=0.1']\n"
    + traceback(OOM, MAIN[1:])
    + "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
    + STEPS
)
GET = [("/srv/job/drive.py", 9, "<module>", "ray.get(task)")]
RAY = traceback(
    "ray.exceptions.RayTaskError(OutOfMemoryError): \x1b[36mray::fit()\x1b[39m (pid=31, ip=192.0.2.7)\n"
    + traceback(OOM, MAIN[1:]).partition("\n")[2],
    GET,
)
SPAWN = traceback(
    "torch.multiprocessing.spawn.ProcessRaisedException: \n\n"
    "-- Process 1 terminated with the following error:\n"
    + traceback(OOM, [(f"{SITE}/torch/multiprocessing/spawn.py", 90, "_wrap", "fn(i)"), MAIN[1]]),
    GET,
)
POOL = chain(
    f'concurrent.futures.process._RemoteTraceback: \n"""\n{traceback(OOM, MAIN[1:])}"""\n',
    traceback(OOM, GET),
)
RECORDED = traceback(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n=====\ntrain.py FAILED\n[0]:\n"
    "  exitcode  : 1 (pid: 72)\n  traceback : " + prefixed("  ", traceback(OOM, MAIN[1:]))[2:] + "  \n=====",
    GET,
)


@pytest.mark.parametrize("prefix", ["", "2026-03-01T10:00:{n}Z "])
@pytest.mark.parametrize(
    "style", ["IPYTHON", "LOGURU", "PYTEST", "HYDRA", "RAY", "SPAWN", "POOL", "RECORDED"]
)
def test_style(style, prefix):
    finding = explain(prefixed(prefix, STEPS + globals()[style]))
    assert (finding.kind, finding.exception, finding.message) == ("cuda-oom", "OutOfMemoryError", MESSAGE)
    assert finding.frames[-1] == Frame(*MAIN[1])


def test_syntax_error_has_no_header():
    finding = explain('  File "/srv/job/train.py", line 3\n    x = (\n        ^\nSyntaxError: never closed\n')
    assert (finding.kind, finding.exception, finding.frames[0].line) == ("user-error", "SyntaxError", 3)


def shuffled_together(writers, seed):
    """Each writer's pieces stay in order, as when threads write to one stream."""
    turns = [index for index, pieces in enumerate(writers) for _ in pieces]
    random.Random(seed).shuffle(turns)
    remaining = [iter(pieces) for pieces in writers]
    return "".join(next(remaining[turn]) for turn in turns)


@pytest.mark.parametrize("seed", range(10))
def test_ranks_mixed_line_by_line(seed):
    ranks = [prefixed(f"[rank{rank}]: ", traceback(OOM)).splitlines(keepends=True) for rank in range(4)]
    finding = explain(shuffled_together(ranks, seed))
    assert (finding.message, finding.repeats) == (MESSAGE, "the same error in 4 ranks")
    assert finding.frames == [Frame(*frame) for frame in MAIN]


def test_threads_mixed_write_by_write():
    pieces = ["Exception in thread ", "worker", ":\n", "Traceback (most recent call last):\n"]
    for file, line, function, source in THREAD:
        pieces += [f'  File "{file}", line {line}, in {function}\n', "    ", source, "\n", *"    ^^^\n"]
    pieces += ["RuntimeError", ": ", MESSAGE, "\n"]
    for seed in range(300):
        log = shuffled_together([pieces] * 3, seed)
        finding = explain(log + STEPS, 0)
        assert (finding.kind, finding.exception) == ("cuda-oom", "RuntimeError"), log
        assert MESSAGE in finding.message, log
