"""Stacks of real processes that hang, work or idle, and the compile deadlock as each tool prints it."""

import linecache
import re
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.diagnosis.stacks import diagnose_stacks
from tests.diagnosis.logs import SITE, STEPS, explain, prefixed

PROGRAM = """\
import faulthandler, queue, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
first_lock, second_lock, both_started = threading.Lock(), threading.Lock(), threading.Barrier(2)
full, empty, pool = queue.Queue(1), queue.Queue(), ThreadPoolExecutor(1)
full.put(0)

def take(outer_lock, inner_lock):
    with outer_lock:
        both_started.wait()
        with inner_lock:
            pass

def forward(): take(first_lock, second_lock)
def reverse(): take(second_lock, first_lock)
def produce(): full.put(0)
def consume(): empty.get()
def meet(): both_started.wait()
def nest(): pool.submit(lambda: pool.submit(int).result()).result()
def sleep(): time.sleep(60)
def spin():
    while True: pass

threads = [threading.Thread(target=globals()[name]) for name in sys.argv[1:]]
for thread in threads: thread.start()
faulthandler.dump_traceback_later(0.5, exit=True)
for thread in threads: thread.join()
"""
PROCESSES = {
    "forward reverse": "deadlock",
    "produce consume": "deadlock",
    "meet": "deadlock",
    "nest": "deadlock",
    "consume consume": "none",
    "sleep sleep": "none",
    "spin spin": "none",
    "produce sleep": "none",
    "meet spin": "none",
}


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    script = tmp_path_factory.mktemp("stacks") / "job.py"
    script.write_text(PROGRAM)
    started = {
        threads: subprocess.Popen(
            [sys.executable, script, *threads.split()], stderr=subprocess.PIPE, text=True
        )
        for threads in PROCESSES
    }
    return {threads: process.communicate()[1] for threads, process in started.items()}


@pytest.mark.parametrize("threads", PROCESSES)
def test_live_process(dumps, threads):
    assert diagnose_stacks(dumps[threads], linecache.getline).kind == PROCESSES[threads]


def test_without_sources_only_waits_with_a_frame_of_their_own_count(dumps):
    deadlocks = [threads for threads, dump in dumps.items() if diagnose_stacks(dump).kind == "deadlock"]
    assert deadlocks == ["produce consume", "meet", "nest"]


def test_one_stuck_process_among_busy_ones(dumps):
    finding = diagnose_stacks(dumps["spin spin"] + dumps["forward reverse"], linecache.getline)
    assert (finding.kind, finding.frames[-1].function) == ("deadlock", "take")


@pytest.mark.parametrize("exit_code", [None, 1, 137])
def test_log_that_ends_in_a_dump(dumps, exit_code):
    assert explain(STEPS + dumps["forward reverse"], exit_code).kind == "deadlock"
    assert explain(STEPS + dumps["forward reverse"] + "Killed\n", exit_code).kind == "deadlock"
    assert explain(STEPS + dumps["forward reverse"] + STEPS, exit_code).kind != "deadlock"


def test_real_py_spy(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        PROGRAM.replace("faulthandler.dump_traceback_later(0.5, exit=True)", "print(flush=True)")
    )
    with subprocess.Popen([sys.executable, script, "produce", "consume"], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            command = [Path(sys.executable).with_name("py-spy"), "dump", "--pid", str(job.pid)]
            # The threads may need a moment to reach their waits.
            kinds = (diagnose_stacks(subprocess.check_output(command, text=True)).kind for _ in range(20))
            assert "deadlock" in kinds
        finally:
            job.kill()


AUTOGRAD = ["_inductor/compile_fx.py:compile_fx_backward", "autograd/function.py:apply"]
COMPILER = [
    "autograd/graph.py:_engine_run_backward",
    "autograd/__init__.py:grad",
    "_dynamo/convert_frame.py:_compile",
]
COMPILING_BACKWARD = ["_inductor/codecache.py:load", *AUTOGRAD]
IN_BACKWARD = ["autograd/graph.py:_engine_run_backward", "_tensor.py:backward"]


def faulthandler_dump(*threads):
    return "".join(
        f"Thread 0x{number:x} (most recent call first):\n"
        + "".join(
            re.sub("(.*):(.*)", rf'  File "{SITE}/torch/\1", line 9 in \2\n', frame) for frame in frames
        )
        + "\n"
        for number, frames in enumerate(threads)
    )


def py_spy_dump(*threads):
    return "Process 7: python train.py\nPython v3.12.3 (/usr/bin/python3.12)\n\n" + "".join(
        f'Thread {number} (idle): "worker"\n'
        + "".join(re.sub("(.*):(.*)", r"    \2 (torch/\1:9)\n", frame) for frame in frames)
        for number, frames in enumerate(threads)
    )


@pytest.mark.parametrize("dump", [faulthandler_dump, py_spy_dump])
def test_compile_deadlock(dump):
    stuck = dump(AUTOGRAD, IN_BACKWARD, COMPILER)
    assert "compile lock" in diagnose_stacks(stuck).message
    assert explain(prefixed("[rank2]: ", stuck)).rank == 2
    for busy in (
        dump(COMPILING_BACKWARD, IN_BACKWARD),
        dump(AUTOGRAD, IN_BACKWARD),
        dump(IN_BACKWARD, COMPILER),
    ):
        assert diagnose_stacks(busy).kind == "none"
    assert explain(dump(COMPILING_BACKWARD, IN_BACKWARD)).kind == "none"


def test_backward_beside_a_full_prefetch_queue_is_work():
    assert (
        diagnose_stacks(faulthandler_dump(["threading.py:wait", "queue.py:put"], IN_BACKWARD)).kind == "none"
    )


@pytest.mark.parametrize(("source", "kind"), [("with self.lock:", "deadlock"), ("time.sleep(5)", "none")])
def test_stacks_that_a_jobs_own_watchdog_printed(source, kind):
    stack = (
        f'  File "/srv/a.py", line 9, in run\n    work()\n  File "/srv/a.py", line 3, in work\n    {source}\n'
    )
    log = f"no progress for 60 s\n--- Thread 11 (reader) ---\n{stack}--- Thread 12 (writer) ---\n{stack}"
    assert explain(log).kind == kind


def test_halves_of_a_deadlock_in_two_processes_are_none():
    assert diagnose_stacks(py_spy_dump(AUTOGRAD) + py_spy_dump(IN_BACKWARD, COMPILER)).kind == "none"
