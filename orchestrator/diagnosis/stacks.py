"""Tell a deadlock from a busy or idle process, by the stacks of its threads."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import Enum

from orchestrator.diagnosis.catalogue import DEADLOCK, NONE
from orchestrator.diagnosis.dumps import Dump, Thread, read_dumps
from orchestrator.diagnosis.excerpts import Excerpt
from orchestrator.diagnosis.finding import Finding
from orchestrator.diagnosis.frames import is_library
from orchestrator.diagnosis.lines import read_lines
from orchestrator.diagnosis.report import finding_of

#: Gives the text of a line of a file, or "". `linecache.getline` is one.
SourceReader = Callable[[str, int], str]


class _State(Enum):
    #: A library's own thread, which is idle for most of any job.
    HELPER = "helper"
    #: Waits for something that only a thread of the same process can release.
    BLOCKED = "blocked"
    #: Waits for work, or for another thread to end.
    WAITING = "waiting"
    #: In the job's own code, at a line that may or may not take a lock.
    UNCLEAR = "unclear"
    RUNNING = "running"


# These are matched against a stack written innermost first, as "file:function file:function ...".
_WAIT = r"\S*threading\.py:wait "
_BLOCKED = re.compile(
    rf"(?:{_WAIT})?(?:\S*queue\.py:put |\S*threading\.py:wait_for \S*:_wait )"
    r"|\S*threading\.py:(?:acquire|__enter__) |\S*threading\.py:wait \S*threading\.py:acquire "
    rf"|\S*importlib\._bootstrap>?:acquire |\S*logging/__init__\.py:(?:acquire|_acquireLock|handle) "
    rf"|{_WAIT}\S*_base\.py:result .*futures/thread\.py:_worker |\S*synchronize\.py:__enter__ "
)
_WAITING = re.compile(rf"{_WAIT}|\S*threading\.py:(?:_wait_for_tstate_lock|join|_shutdown) ")
_IN_BACKWARD = re.compile(r"\S*(?::_engine_run_backward|autograd/__init__\.py:(?:grad|backward)) ")
_AWAITS_ANOTHER_PROCESS = re.compile(r"data/dataloader\.py:|multiprocessing/pool\.py:")
_HELPER = re.compile(
    r"(?:^|[ /])(?:tqdm|wandb|tensorboardX?|compile_worker|sentry_sdk)/|queues\.py:_feed |:_pin_memory_loop "
    r"|pool\.py:_handle_|resource_sharer\.py:"
)
# A `with` on a bare name calls nothing, so a thread that is found there is waiting to enter it.
_TAKES_LOCK = re.compile(
    r"\.acquire\(\)|^with \S*(?:lock|mutex|sem|cond)|^with [\w.\[\], ]+:$", re.IGNORECASE
)
_AWAITS_COMPILE_LOCK = re.compile(
    r"\S*(?:compile_fx\.py:(?:compile_fx_backward|bw_compiler)|convert_frame\.py:__call__"
    r"|runtime_wrappers\.py:(?:_backward_impl|backward)) .*autograd/function\.py:apply\w* $"
)
_COMPILES_AND_AWAITS_AUTOGRAD = re.compile(
    _IN_BACKWARD.pattern + r".*(?:convert_frame\.py:_compile|compile_fx\.py:compile_fx) "
)
_MAX_FRAMES = 300
_MAX_BYTES = 4 * 1024 * 1024


def no_source(file: str, line: int) -> str:
    return ""


def _outline(thread: Thread) -> str:
    frames = thread.frames[:_MAX_FRAMES]
    return "".join(f"{frame.file[-80:].replace(' ', '_')}:{frame.function} " for frame in frames)


def _is_helper(thread: Thread) -> bool:
    entry = [frame for frame in thread.frames if not frame.file.endswith("threading.py")][-1:]
    if not entry:
        return all(frame.function != "_shutdown" for frame in thread.frames)
    is_idle_in_pool = entry == thread.frames[:1] and entry[0].file.endswith("futures/thread.py")
    return is_idle_in_pool or bool(_HELPER.search(f"{entry[0].file}:{entry[0].function} "))


def _state(thread: Thread, read_source: SourceReader, autograd_is_shown: bool) -> _State:
    if _is_helper(thread):
        return _State.HELPER
    outline = _outline(thread)
    if thread.is_active or (_AWAITS_ANOTHER_PROCESS.search(outline) and _WAITING.match(outline)):
        return _State.RUNNING
    if _IN_BACKWARD.match(outline):
        # Autograd's threads are not listed while they run C++, which is to say while they work.
        return _State.WAITING if autograd_is_shown else _State.RUNNING
    if _BLOCKED.match(outline):
        return _State.BLOCKED
    if _WAITING.match(outline):
        return _State.WAITING
    innermost = thread.frames[0]
    if source := innermost.source or read_source(innermost.file, innermost.line).strip():
        return _State.BLOCKED if _TAKES_LOCK.search(source) else _State.RUNNING
    return _State.RUNNING if is_library(innermost) else _State.UNCLEAR


def _compile_cycle(dump: Dump) -> list[Thread]:
    idle = [(thread, _outline(thread)) for thread in dump.threads if not thread.is_active]
    autograd = [thread for thread, outline in idle if _AWAITS_COMPILE_LOCK.match(outline)]
    compiler = [thread for thread, outline in idle if _COMPILES_AND_AWAITS_AUTOGRAD.match(outline)]
    return [compiler[0], autograd[0]] if autograd and compiler else []


def _wait_cycle(dump: Dump, read_source: SourceReader, known_to_hang: bool) -> list[Thread]:
    """The threads that are stuck, provided that no other is left to release them."""
    autograd_is_shown = any(
        f.file.endswith("autograd/function.py") for t in dump.threads for f in t.frames[-1:]
    )
    states = [(thread, _state(thread, read_source, autograd_is_shown)) for thread in dump.threads]
    own = [(thread, state) for thread, state in states if state is not _State.HELPER]
    may_move = (_State.RUNNING,) if known_to_hang else (_State.RUNNING, _State.UNCLEAR)
    if any(state in may_move for _, state in own):
        return []
    stuck = [thread for thread, state in own if state is not _State.WAITING]
    if len(own) < 2:
        return [thread for thread, state in own if state is _State.BLOCKED and known_to_hang]
    return stuck or ([thread for thread, _ in own] if known_to_hang else [])


def find_deadlock(dump: Dump, known_to_hang: bool, read_source: SourceReader = no_source) -> Finding | None:
    if threads := _compile_cycle(dump):
        message = (
            "One thread holds the compile lock and waits for autograd, while the autograd thread waits for "
            "that lock to compile a backward"
        )
    elif threads := _wait_cycle(dump, read_source, known_to_hang):
        places = dict.fromkeys(_place(thread) for thread in threads)
        message = f"No thread can go on; they wait in {', '.join(places)}"
    else:
        return None
    return finding_of(
        DEADLOCK,
        message=message,
        identity=" ".join(sorted({frame.function for thread in threads for frame in thread.frames[:3]})),
        evidence=[thread.innermost_line or thread.heading for thread in threads],
        frames=reversed(threads[0].frames),
        rank=threads[0].heading.rank,
    )


def _place(thread: Thread) -> str:
    frame = next((frame for frame in thread.frames if not is_library(frame)), thread.frames[0])
    return f"{frame.function} ({frame.file.rpartition('/')[2]}:{frame.line})"


def diagnose_stacks(text: str, read_source: SourceReader = no_source) -> Finding:
    """A deadlock in any of the processes whose stacks `text` holds, or else `none`.

    A thread that waits at `with lock:` has no frame for the wait, so only its source line shows it.
    Where the job's files are at hand, pass `linecache.getline`.
    """
    lines = read_lines(Excerpt(0, 1, text.encode(errors="replace")[:_MAX_BYTES]))
    findings = (find_deadlock(dump, False, read_source) for dump in read_dumps(lines))
    return next(filter(None, findings), finding_of(NONE))
