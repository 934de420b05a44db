"""Which of several errors is the cause, and which logs show no failure at all."""

import pytest

from tests.diagnosis.logs import (
    FINISHED,
    HANDLER,
    MAIN,
    OOM,
    SITE,
    STEPS,
    THREAD,
    chain,
    explain,
    prefixed,
    torchrun_report,
    traceback,
)

BUG = traceback("KeyError: 'label'")
LOST_PEER = traceback("torch.distributed.DistBackendError: NCCL communicator was aborted on rank 0.")
DEAD_THREAD = "Exception in thread worker-1:\n" + traceback(OOM, THREAD)
NO_APEX = traceback(
    "ModuleNotFoundError: No module named 'apex'", [("/srv/job/opt.py", 3, "<module>", "import apex")]
)
BAD_ROW = traceback("OSError: image file is truncated", HANDLER)
IGNORED = "Exception ignored in: <function Pool.__del__ at 0x7f>\n" + traceback(
    "OSError: bad handle", HANDLER
)
TRACKER_THREAD = "Exception in thread NetStatThr:\n" + traceback(
    "BrokenPipeError: [Errno 32] Broken pipe",
    [THREAD[0], (f"{SITE}/wandb/sdk/sock.py", 9, "send", "send(x)")],
)

CAUSES = {
    "a rank's bug, printed after its peer's complaint": (
        prefixed("[rank0]: ", LOST_PEER) + prefixed("[rank1]: ", BUG) + torchrun_report(1),
        "user-error",
        "KeyError",
    ),
    "a killed rank, after its peer's complaint": (LOST_PEER + torchrun_report(-9), "host-oom", None),
    "a killed rank, named only after a quoted traceback": (
        LOST_PEER + torchrun_report(1, prefixed("  ", LOST_PEER)[2:] + "[1]:\n  exitcode  : -9 (pid: 73)"),
        "host-oom",
        None,
    ),
    "a killed rank, named only before a quoted traceback": (
        LOST_PEER
        + torchrun_report(
            1, "<N/A>\n  exitcode  : -9 (pid: 73)\n  traceback : " + prefixed("  ", LOST_PEER)[2:]
        ),
        "host-oom",
        None,
    ),
    "a job that Slurm cancelled": (
        "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 10:00 DUE TO TIME LIMIT ***\n"
        "srun: error: a: task 0: Killed\n",
        "unknown",
        None,
    ),
    "a crash while dying": (traceback(OOM) + "Segmentation fault\n", "cuda-oom", "OutOfMemoryError"),
    "a dead thread, then the main thread's complaint": (
        DEAD_THREAD + traceback("_queue.Empty"),
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "a dead thread in a log that ends well": (DEAD_THREAD + FINISHED, "cuda-oom", "OutOfMemoryError"),
    "a logged error, then a report of the loss": (
        "ERROR engine failed\n"
        + traceback(OOM, HANDLER)
        + traceback("RuntimeError: Engine core startup failed."),
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "a logged error, then a shutdown": (
        "ERROR training failed\n"
        + traceback(OOM, HANDLER)
        + "wandb: Run summary:\nwandb: epoch 3\nwandb: loss 0.4\n",
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "an optional import, then a bug": (
        NO_APEX + "apex is optional; using AdamW\n" + BUG,
        "user-error",
        "KeyError",
    ),
    "an optional import, work, then a kill": (NO_APEX + STEPS + "Killed\n", "host-oom", None),
    "a skipped row, then a bug": (BAD_ROW + STEPS + BUG, "user-error", "KeyError"),
    "a skipped row, then a kill": (BAD_ROW + "Killed\n", "host-oom", None),
    "a destructor's error, then a bug": (IGNORED + BUG + IGNORED, "user-error", "KeyError"),
    "a tracker's thread, then a bug": (TRACKER_THREAD + STEPS + BUG, "user-error", "KeyError"),
    "an earlier attempt": (BUG + STEPS + traceback(OOM), "cuda-oom", "OutOfMemoryError"),
    "a wrapper script's farewell": (BUG + "Job finished at 10:02\n", "user-error", "KeyError"),
    "output flushed by a dying process": (BUG + STEPS, "user-error", "KeyError"),
    "a log level named in the message": (
        traceback("RuntimeError: NCCL error (run with NCCL_DEBUG=INFO)") + STEPS,
        "nccl-failure",
        "RuntimeError",
    ),
    "a logged error whose message gives advice": (
        traceback("RuntimeError: out of resource: shared memory. Reducing tiles may help", HANDLER) + "bye\n",
        "triton-resources",
        "RuntimeError",
    ),
    "a logged error, then a monitor that gives up": (
        traceback(OOM, HANDLER) + "monitor: step=20 alive=0\nmonitor: no progress, exiting\n",
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "the end of a crash report": ("\nExtension modules: torch._C (total: 1)\n", "unknown", None),
    "an error on saving, after the work": (FINISHED + BUG, "user-error", "KeyError"),
    "a chain": (
        chain(traceback(OOM, HANDLER), traceback("RuntimeError: step")),
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "a bug in a handler": (
        chain(traceback(OOM, HANDLER), BUG, explicit=False),
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "a cache miss, then the real error": (
        chain(traceback("KeyError: 7", HANDLER), traceback(OOM), explicit=False),
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "a cause with no traceback": (
        chain(OOM + "\n", traceback("RuntimeError: a")),
        "cuda-oom",
        "OutOfMemoryError",
    ),
    "a timeout while polling": (
        chain(
            traceback("_queue.Empty", HANDLER),
            traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."),
            explicit=False,
        ),
        "host-oom",
        "RuntimeError",
    ),
    "a child's error under a launcher": (
        BUG + traceback("subprocess.CalledProcessError: Command '['/bin/python3', 'a.py']' returned 1."),
        "user-error",
        "KeyError",
    ),
    "a source line that quotes a death": (
        traceback("KeyError: 'a'", [(*MAIN[0][:3], 'log("worker exited with code 137")')]),
        "user-error",
        "KeyError",
    ),
}


@pytest.mark.parametrize("exit_code", [None, 1])
@pytest.mark.parametrize("case", CAUSES)
def test_root_cause(case, exit_code):
    log, kind, exception = CAUSES[case]
    finding = explain(STEPS + log, exit_code)
    assert (finding.kind, finding.exception) == (kind, exception)


def test_dead_threads_fail_a_job_that_exits_0():
    finding = explain(DEAD_THREAD * 3 + FINISHED, 0)
    assert (finding.kind, finding.repeats) == ("cuda-oom", "the same error in 3 threads")


def test_a_signal_outweighs_an_error_that_was_only_logged():
    assert explain(BAD_ROW, 1).exception == "OSError"
    assert explain(BAD_ROW, 137).kind == "host-oom"


def test_a_launchers_quotation_is_no_repeat():
    assert explain(BUG + torchrun_report(1, prefixed("  ", BUG)[2:])).repeats is None


def test_rank_of_a_crash():
    assert explain("[default1]:Fatal Python error: Segmentation fault\n").rank == 1


def test_rank_and_consequences():
    finding = explain(prefixed("[rank1]: ", BUG) + prefixed("[rank0]: ", LOST_PEER) + torchrun_report(1))
    assert finding.rank == 1
    assert [text.partition(":")[0] for text in finding.consequences] == [
        "DistBackendError",
        "ChildFailedError",
    ]


def test_the_jobs_own_frames_come_from_a_later_link_when_the_first_has_none():
    write = [(f"{SITE}/torch/serialization.py", 9, "save", "write()")]
    finding = explain(chain(traceback("OSError: full", write), traceback("RuntimeError: b"), explicit=False))
    assert [frame.function for frame in finding.frames] == ["<module>", "main", "save"]


DUMP = 'Timeout (0:05:00)!\nThread 0x1 (most recent call first):\n  File "/srv/a.py", line 3 in work\n\n'
HEALTHY = {
    "a skipped row": "WARNING cannot read row 7\n" + BAD_ROW + STEPS,
    "a skipped row, logged as an error": "ERROR cannot read row 7\n" + BAD_ROW + STEPS,
    "a skipped row at the very end": BAD_ROW + "skipping row 7\n",
    "a retry at top level": traceback(OOM) + "retrying with batch size 8\n" + STEPS,
    "an optional import": NO_APEX + "loading the data\n" + FINISHED,
    "a restart that succeeds": traceback(OOM) + torchrun_report(1) + "restarting\n" + FINISHED,
    "a restart after a kill": "Killed\nattempt 2 of 3\n" + FINISHED,
    "a destructor at exit": FINISHED + IGNORED,
    "a destructor with a chain": FINISHED + chain(IGNORED, BAD_ROW, explicit=False),
    "a destructor glued to a bar": "\r 10/10 [=====] - loss: 0.3" + IGNORED,
    "a logging error": "--- Logging error ---\n"
    + BAD_ROW
    + 'Call stack:\n  File "a.py", line 1, in <module>\n',
    "a finalizer": FINISHED
    + traceback(
        "OSError: busy", [("/usr/lib/python3.12/multiprocessing/util.py", 3, "_run_finalizers", "f()")]
    ),
    "a tracker's thread at exit": FINISHED + TRACKER_THREAD,
    "a failed trial": "[W 2026-03-01 10:00:00,000] Trial 3 failed\n"
    + traceback(OOM, HANDLER)
    + "[I 2026-03-01 10:00:09,000] Trial 4 finished with value: 0.3\n",
    "an error printed alone": f"{OOM}\n{STEPS}",
    "a model's output": "sample 1:\n"
    + traceback("ZeroDivisionError: division by zero")
    + "reward 0\n"
    + FINISHED,
    "a periodic dump": DUMP + DUMP.replace("0x1", "0x2").partition("\n")[2] + STEPS,
    "a counter of NaNs": "lm loss: 2.1 | number of nan iterations: 0 |\nexiting at iteration 9\n",
    "early stopping": "epoch 9 val_loss 0.4 (best_loss started at inf)\nEarly stopping\n",
    "a fallback to the CPU": "CUDA is not available, using the CPU\n" + STEPS + "exiting\n",
    "a monitor without NVML": "Failed to initialize NVML: Driver/library version mismatch\n" + STEPS,
    "a failed upload": FINISHED + "ERROR upload failed: No space left on device\n",
    "a table of error rates": STEPS + "MeanSquaredError: 0.031\nRelativeError: 1.2e-3\n",
    "settings": "on_error: exit\nmax_exit_code: 137\nnccl_timeout: 600\nabort_on_nan_loss: true\n",
    "a sandbox's verdict": "INFO sandbox: candidate 3 exited with code 139\n" + STEPS,
    "TensorFlow's start-up": "2026-03-01 10:00:00.1: E cuda_driver.cc:266] failed call to cuInit: NO_DEVICE\n"
    + STEPS,
    "a warning about shutdown": FINISHED
    + "[rank0]:[W301 10:00:00.1 ProcessGroupNCCL.cpp:1] Warning: destroy_process_group() was not called\n",
    "two skipped files, in a job of other words": (BAD_ROW + "a.wav 3.1 s\nb.wav 2.0 s\nc.wav 0.4 s\n") * 2,
    "a graded program": traceback("NameError: name 'x' is not defined") + STEPS + "pass@1 0.41\n",
    "a helper's exit": "candidate 3 exited with code 139\n" + STEPS,
    "a monitor, ended by the script": FINISHED + "run.sh: line 9: 31 Killed    nvidia-smi -l 5\nTerminated\n",
    "a word of prose": STEPS + "Killed\nby the butler, the count never learns why.\n" + FINISHED,
}


@pytest.mark.parametrize("exit_code", [None, 0])
@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_log(case, exit_code):
    finding = explain(STEPS + HEALTHY[case], exit_code)
    assert (finding.kind, finding.exception, finding.message, finding.fingerprint) == (
        "none",
        None,
        None,
        None,
    )


@pytest.mark.parametrize("case", HEALTHY)
def test_failing_status_is_never_none(case):
    assert explain(STEPS + HEALTHY[case], 1).kind != "none"


def run_of(run, line, error):
    return traceback(error, [(f"/var/runs/{run}/work/train.py", line, "<module>", "main()")])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (OOM, OOM.replace("512.00 MiB", "1.25 GiB").replace("GPU 0", "Process 7 is in the way. GPU 3")),
        ("OSError: cannot read /var/runs/a1/work/x.json", "OSError: cannot read /var/runs/zz/work/x.json"),
        ("TypeError: <Net at 0x7f3a> is no tensor", "TypeError: <Net at 0x55ee> is no tensor"),
        (
            "RuntimeError: DataLoader worker (pid(s) 7) exited",
            "RuntimeError: DataLoader worker (pid(s) 8, 9) exited",
        ),
    ],
)
def test_same_failure_has_one_fingerprint(first, second):
    other_run = prefixed("[rank2]: ", STEPS + run_of("zz", 52, second))
    assert explain(run_of("a1", 40, first)).fingerprint == explain(other_run).fingerprint


def test_different_failures_have_different_fingerprints():
    logs = [
        BUG,
        traceback("KeyError: 'text'"),
        traceback("KeyError: 'label'", [*MAIN, *HANDLER]),
        traceback("ValueError: 'label'"),
        traceback("OSError: cannot read /srv/data/train.json"),
        traceback("OSError: cannot read /srv/data/test.json"),
        traceback("AttributeError: no attribute 'conv1'"),
        traceback("AttributeError: no attribute 'conv2'"),
        traceback(OOM),
        "Killed\n",
        "Segmentation fault\n",
    ]
    assert len({explain(log).fingerprint for log in logs}) == len(logs)
