"""Build logs for tests. The texts follow what the libraries print; paths and figures are invented."""

import io

from orchestrator.diagnosis.analysis import diagnose

SITE = "/opt/venv/lib/python3.12/site-packages"
MAIN = (
    ("/srv/job/train.py", 40, "<module>", "main()"),
    ("/srv/job/train.py", 31, "main", "out = net(batch)"),
)
HANDLER = (("/srv/job/data.py", 12, "fetch", "row = decode(path)"),)
THREAD = (
    ("/usr/lib/python3.12/threading.py", 1073, "_bootstrap_inner", "self.run()"),
    ("/srv/job/train.py", 22, "work", "step()"),
)
STEPS = "step 10 loss 2.31\nstep 20 loss 2.12\n"
FINISHED = STEPS + "training finished\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has 23.5 GiB in all"


def traceback(error, frames=MAIN):
    stack = "".join(
        f'  File "{file}", line {n}, in {name}\n    {source}\n' for file, n, name, source in frames
    )
    return f"Traceback (most recent call last):\n{stack}{error}\n"


def inside(file, function, source="raise error"):
    return (*MAIN, (f"{SITE}/{file}", 100, function, source))


def chain(first, second, explicit=True):
    joint = (
        "The above exception was the direct cause of the following exception:"
        if explicit
        else "During handling of the above exception, another exception occurred:"
    )
    return f"{first}\n{joint}\n\n{second}"


def prefixed(prefix, text):
    """`{n}` in the prefix changes from line to line, as a clock does."""
    lines = enumerate(text.splitlines(), 10)
    return "".join(f"{prefix.replace('{n}', str(n % 50 + 10))}{line}\n" for n, line in lines)


def torchrun_report(exit_code, last="To enable traceback see the manual"):
    failed = (
        "E0301 10:00:05.100000 70 torch/distributed/elastic/multiprocessing/api.py:869] "
        f"failed (exitcode: {exit_code}) local_rank: 1 (pid: 72) of binary: /opt/venv/bin/python\n"
    )
    summary = (
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====================\n"
        "train.py FAILED\n--------------------\nRoot Cause (first observed failure):\n[0]:\n"
        f"  rank      : 1 (local_rank: 1)\n  exitcode  : {exit_code} (pid: 72)\n  traceback : {last}\n"
        "===================="
    )
    return failed + traceback(summary, [("/opt/venv/bin/torchrun", 8, "<module>", "sys.exit(main())")])


def explain(log, exit_code=None, **facts):
    return diagnose(io.BytesIO(log if isinstance(log, bytes) else log.encode()), exit_code, **facts)
