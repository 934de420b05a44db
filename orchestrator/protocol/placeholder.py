"""The job of the run that holds a shell's GPUs. It lives while the shell's agent keeps its pipe open."""

PIPE = "../shell"  # from its working folder
PATIENCE_SECONDS = 30  # whoever asked may have left while it was queued
_PROGRAM = f"""\
# Holds GPUs for `orchestrator shell`.
import os, signal, sys
os.mkfifo({PIPE!r}, 0o600)
signal.signal(signal.SIGALRM, lambda *_: sys.exit())
signal.alarm({PATIENCE_SECONDS})
with open({PIPE!r}) as pipe:
    signal.alarm(0)
    pipe.read()
"""
COMMAND = ["python3", "-c", _PROGRAM]
