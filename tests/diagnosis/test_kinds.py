"""Each kind, from its messages, its frames, the lines around it, or no traceback at all."""

from pathlib import Path

import pytest
import yaml

from orchestrator.diagnosis.catalogue import KINDS
from tests.diagnosis.logs import OOM, STEPS, explain, inside, prefixed, torchrun_report, traceback

HERE = Path(__file__).parent
SHARED = HERE.parents[2] / "shared" / "failure-logs"


def labelled_messages():
    kind = None
    for line in (HERE / "messages.txt").read_text().splitlines():
        if line.startswith("["):
            kind = line.strip("[]")
        elif line and not line.startswith("#"):
            yield kind, line.replace("\\n", "\n").replace("\\t", "\t")


def labelled_logs():
    """The composed ones, and the shared sample where the checkout has it."""
    for kind, error in labelled_messages():
        name, _, message = error.split("\n")[0].partition(":")
        case = {"kind": kind, "exception": name.rpartition(".")[2], "message": " ".join(message.split())}
        yield pytest.param(STEPS + traceback(error), case, id=f"{kind}: {error[:60]}")
    for labels in SHARED.glob("expected.yaml"):
        for name, case in yaml.safe_load(labels.read_text())["cases"].items():
            yield pytest.param((SHARED / name).read_bytes(), case, id=name)


@pytest.mark.parametrize(("log", "case"), list(labelled_logs()))
def test_labelled_log(log, case):
    finding = explain(log)
    assert (finding.kind, finding.exception) == (case["kind"], case["exception"])
    assert (case["message"] or "") in (finding.message or "")
    assert case.get("evidence", "") in repr(finding)


@pytest.mark.parametrize(
    ("kind", "error", "frames"),
    [
        ("cudagraph-thread", "AssertionError", inside("torch/_inductor/cudagraph_trees.py", "get_obj")),
        ("checkpoint-load", "EOFError: Ran out of input", inside("torch/serialization.py", "_legacy_load")),
        ("user-error", "FileNotFoundError: [Errno 2] No such file", inside("torch/serialization.py", "load")),
        (
            "no-cuda-device",
            "AssertionError",
            inside("kit/setup.py", "pick", "assert torch.cuda.is_available()"),
        ),
        ("nan-loss", "AssertionError", inside("kit/loop.py", "step", "assert not torch.isnan(loss)")),
        (
            "flex-attention-constraint",
            "ValueError: no",
            inside("torch/nn/attention/flex_attention.py", "check"),
        ),
        (
            "shm-exhausted",
            "OSError: [Errno 28] No space left on device",
            inside("../multiprocessing/synchronize.py", "__init__"),
        ),
    ],
)
def test_frames_tell_the_kind(kind, error, frames):
    assert explain(traceback(error, frames)).kind == kind


NCCL_ERROR = "RuntimeError: NCCL error in: a.cpp:1, unhandled system error"
ASSERTION = "Loss.cu:250: nll_loss_forward: block: [0,0,0], thread: [3,0,0] Assertion `t >= 0` failed."


@pytest.mark.parametrize(
    ("kind", "clue", "error"),
    [
        ("device-assert", ASSERTION, "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"),
        ("device-assert", ASSERTION, "RuntimeError: CUDA error: an illegal memory access was encountered"),
        ("shm-exhausted", "n:7:7 [0] shm.h:48 NCCL WARN Error: failed to extend /dev/shm/nccl-x", NCCL_ERROR),
        ("cuda-oom", "n:7:7 [0] alloc.h:9 NCCL WARN Cuda failure 'out of memory'", NCCL_ERROR),
        (
            "driver-mismatch",
            "Failed to initialize NVML: Driver/library version mismatch",
            "RuntimeError: No CUDA GPUs are available",
        ),
        (
            "gpu-arch-unsupported",
            "Found GPU0 Tesla P40 which is of cuda capability 6.1.",
            "RuntimeError: CUDA error: CUBLAS_STATUS_INTERNAL_ERROR",
        ),
        (
            "segfault",
            "ERROR: Unexpected segmentation fault encountered in worker.",
            "RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly",
        ),
        (
            "compile-toolchain",
            "/usr/bin/ld: cannot find -lcuda",
            "subprocess.CalledProcessError: Command 'build' returned non-zero exit status 1.",
        ),
    ],
)
def test_a_line_above_explains_a_vague_error(kind, clue, error):
    finding = explain(f"{clue}\n{traceback(error)}")
    assert (finding.kind, finding.evidence[0].text) == (kind, clue)
    assert finding.exception in error


@pytest.mark.parametrize(
    "warning",
    [
        "cuda/__init__.py:1: UserWarning: Can't initialize NVML",
        "W0101 10:00:00.000000 7 convert_frame.py:1] torch._dynamo hit config.recompile_limit (8)",
        "Failed to initialize NVML: Driver/library version mismatch",
    ],
)
@pytest.mark.parametrize("error", ["KeyError: 'device'", "TypeError: to() got an unexpected argument 'cuda'"])
def test_a_warning_does_not_explain_an_ordinary_bug(warning, error):
    assert explain(f"{warning}\n{STEPS}{traceback(error)}").kind == "user-error"


SPAWN = "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal "
TIMEOUT = "[E ProcessGroupNCCL.cpp:475] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL(1)"


@pytest.mark.parametrize(
    ("kind", "ending", "message"),
    [
        ("host-oom", "run.sh: line 7:  4242 Killed                  python train.py", "Killed"),
        ("host-oom", "[1]+  Killed                  python train.py", "Killed"),
        (
            "host-oom",
            "\r 40%|####  | 4/10 [00:10<00:15,  2.50s/it]run.sh: line 7: 42 Killed   python",
            "Killed",
        ),
        ("host-oom", "loading shard 3 of 8...Killed", "Killed"),
        ("host-oom", "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "oom_kill"),
        ("host-oom", "trainer-1 exited with code 137", "137"),
        ("host-oom", torchrun_report(-9, "Signal 9 (SIGKILL) received by PID 72"), "Signal 9 (SIGKILL)"),
        ("host-oom", torchrun_report(-9), "exitcode: -9"),
        ("host-oom", traceback(SPAWN + "SIGKILL"), "terminated with signal SIGKILL"),
        (
            "host-oom",
            "[2026-01-01 10:00:00,1] [ERROR] [launch.py:3:f] ['py'] exits with return code = -9",
            "-9",
        ),
        ("segfault", "Segmentation fault (core dumped)", "Segmentation fault"),
        ("segfault", "run.sh: line 3: 77 Segmentation fault      (core dumped) python a.py", "Segmentation"),
        ("segfault", "srun: error: node1: task 0: Segmentation fault", "Segmentation fault"),
        ("segfault", torchrun_report(-11, "Signal 11 (SIGSEGV) received by PID 72"), "SIGSEGV"),
        ("segfault", traceback(SPAWN + "SIGSEGV"), "SIGSEGV"),
        ("shm-exhausted", "Bus error (core dumped)", "Bus error"),
        ("shm-exhausted", torchrun_report(-7), "-7"),
        ("nccl-failure", f"{TIMEOUT}\n{torchrun_report(-6)}", "Watchdog caught"),
        ("nan-loss", "\r 2/9 [00:01<00:02, 1it/s]WARNING: non-finite loss, ending the run", "non-finite"),
        ("nan-loss", "Loss is nan, stopping training", "Loss is nan"),
        ("nan-loss", f"Loss is inf, stopping training\n{{'a': 1}}\n{torchrun_report(1)}", "Loss is inf"),
        (
            "nan-loss",
            "Monitored metric val_loss = nan is not finite. Signaling Trainer to stop.",
            "not finite",
        ),
        ("nan-loss", "step 30 loss nan\nstep 31 loss nan\nERROR too many bad steps, aborting", "nan"),
        ("no-cuda-device", "ERROR: no CUDA devices found, exiting", "no CUDA devices"),
        (
            "no-cuda-device",
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.",
            "SMI",
        ),
        (
            "driver-mismatch",
            "Failed to initialize NVML: Driver/library version mismatch\nNVML: 550.1",
            "NVML",
        ),
        ("disk-full", "cp: error writing 'out/last.pt': No space left on device", "No space left"),
        ("import-error", "/opt/venv/bin/python: No module named trainer", "No module named"),
        ("import-error", "python: error while loading shared libraries: libz.so.1: cannot open", "libz"),
        ("illegal-memory-access", "CUDA error (a.h:9): an illegal memory access was encountered", "illegal"),
        ("user-error", "usage: train.py [-h]\ntrain.py: error: unrecognized arguments: --lrr", "--lrr"),
        ("user-error", "python: can't open file '/srv/job/trian.py': [Errno 2] No such file", "trian.py"),
        ("unknown", "Illegal instruction (core dumped)", "Illegal instruction"),
        ("unknown", torchrun_report(3), "exitcode: 3"),
    ],
)
def test_failure_without_an_exception_of_the_jobs(kind, ending, message):
    finding = explain(STEPS + ending + "\n")
    assert (finding.kind, finding.exception) == (kind, None)
    assert message in finding.message


@pytest.mark.parametrize(
    ("name", "what", "kind"),
    [
        ("std::bad_alloc", "std::bad_alloc", "host-oom"),
        ("c10::Error", "CUDA error: device-side assert triggered", "device-assert"),
        ("std::runtime_error", "NCCL error: unhandled system error", "nccl-failure"),
        ("std::system_error", "Resource temporarily unavailable", "unknown"),
    ],
)
def test_cpp_exception(name, what, kind):
    finding = explain(
        f"terminate called after throwing an instance of '{name}'\n  what():  {what}\nAborted\n"
    )
    assert (finding.kind, finding.exception, finding.message) == (kind, name.partition("::")[2], what)


@pytest.mark.parametrize(
    ("exit_code", "kind"),
    [(None, "none"), (0, "none"), (1, "unknown"), (134, "unknown"), (137, "host-oom"), (139, "segfault")],
)
def test_exit_code_speaks_when_the_log_does_not(exit_code, kind):
    assert explain(STEPS, exit_code).kind == kind
    assert explain("", exit_code).kind == kind


def test_the_trainers_last_line_is_a_users_error_only_with_the_status_of_bad_usage():
    refusal = "trainer: clip must be a number, not 'nan'."
    for finding in (explain(f"{refusal}\n", 2), explain(f"{refusal}\n{torchrun_report(2)}", 1)):
        assert (finding.kind, finding.message) == ("user-error", refusal)
    assert explain("trainer: the endpoint gave no answer.\n", 1).kind == "unknown"
    assert explain("trainer: stopped and saved at step 7. Run it again to continue.\n").kind == "none"


def test_exit_code_does_not_override_a_cause_in_the_log():
    assert explain(traceback(OOM), 139).kind == "cuda-oom"


def test_oom_kill_explains_only_a_loss_that_has_no_other_cause():
    lost_worker = traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly")
    lost_peer = prefixed("[rank0]: ", traceback(NCCL_ERROR))
    assert explain(lost_worker, 1).kind == "unknown"
    assert explain(lost_worker, 1, oom_killed=True).kind == "host-oom"
    assert explain(lost_peer, 1, oom_killed=True).kind == "host-oom"
    assert explain(traceback("KeyError: 'a'"), 1, oom_killed=True).kind == "user-error"
    assert explain(STEPS, 0, oom_killed=True).kind == "none"


def test_the_manual_lists_every_kind():
    manual = (HERE.parents[1] / "docs" / "failure-kinds.md").read_text()
    assert [kind.id for kind in KINDS if f"| `{kind.id}` |" not in manual] == []
