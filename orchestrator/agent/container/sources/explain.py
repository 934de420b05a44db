"""Where a traceback's error was raised, which is not always where the traceback ends."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from orchestrator.agent.container.sources.environment import find_module, installed_file, module_name_of
from orchestrator.agent.container.sources.index import Indexes
from orchestrator.agent.container.sources.libraries import interpreter_prose
from orchestrator.agent.container.sources.locate import (
    Candidate,
    candidates_for,
    compiled_homes,
    describe,
    matching_sites,
    place_of,
)
from orchestrator.agent.container.sources.matching import Message
from orchestrator.agent.container.sources.sites import Site, looks_like_a_class, sites_in
from orchestrator.agent.container.sources.source_file import SCOPES, Block, SourceFiles, spans_line
from orchestrator.agent.container.sources.state import StateFinder
from orchestrator.agent.container.sources.templates import HOLE, last_name

MAX_FRAMES = 30
MAX_PACKAGES = 2
# Frames decide only between sites that fit about equally well.
TIE = 0.95

Frame = Mapping[str, Any]


class Stop(NamedTuple):
    """The statement at which a frame stands."""

    block: Block
    statement: ast.stmt


def explain(indexes: Indexes, package: str | None, printed: str, frames: list[Frame]) -> dict[str, Any]:
    message, files = Message(printed), SourceFiles()
    frames = frames[::-1][:MAX_FRAMES]
    packages = [package] if package else _packages_of(frames)
    deepest = _stop_of(frames[0], files) if frames else None

    def answer(found: Candidate | None, compiled: list[str], *, passed_on: bool) -> dict[str, Any]:
        home = found and _package_of(found.site.path)
        state = StateFinder(indexes.of(home) if home else None, files)
        return {
            "raise_site": found and describe(found, state),
            "passed_on_by": place_of(*deepest) if deepest and passed_on else None,
            "compiled": compiled,
        }

    re_raises = deepest is not None and _re_raises(deepest)
    if deepest and (own := _matching_site_at(deepest, message)):
        return answer(own, [], passed_on=False)
    raises_anew = _raising_site_at(deepest, message) if deepest and not re_raises else None
    # A helper such as torch._check raises what its caller wrote.
    callers = (_stop_of(frame, files) for frame in (frames[1:5] if raises_anew else []))
    if caller := next(filter(None, (_matching_site_at(stop, message) for stop in callers if stop)), None):
        return answer(caller, [], passed_on=False)
    if raises_anew:
        return answer(Candidate(0, raises_anew), [], passed_on=False)

    for name in packages if message.text else []:
        index = indexes.of(name)
        found = _nearest(candidates_for(message, index, files), frames)
        if found and _depth_of(found.site, frames)[0] < len(frames):
            return answer(found, [], passed_on=True)
        # Had a Python copy of a C++ message been raised, it would have left a frame.
        if (not found or (frames and not re_raises)) and (compiled := compiled_homes(message, index, found)):
            return answer(
                None, [path for path in compiled if path not in interpreter_prose()], passed_on=re_raises
            )
        if found:
            return answer(found, [], passed_on=True)
    return answer(None, [], passed_on=re_raises)


def _package_of(path: str) -> str | None:
    module = find_module((module_name_of(path) or "").partition(".")[0])
    return module.name if module and not module.is_standard_library else None


def _packages_of(frames: list[Frame]) -> list[str]:
    """Deepest first. A call into torch's compiled code leaves no frame of torch, so it is the last resort."""
    names = [_package_of(path) for path in dict.fromkeys(frame["file"] for frame in frames)]
    names.append("torch" if find_module("torch") else None)
    return list(dict.fromkeys(filter(None, names)))[:MAX_PACKAGES]


def _stop_of(frame: Frame, files: SourceFiles) -> Stop | None:
    """None also when the frame was printed by another version of the file."""
    path, line = installed_file(frame["file"]), frame["line"]
    if path is None or not line or not 1 <= line <= len(files[path].lines):
        return None
    file = files[path]
    printed_source = (frame.get("source") or "").strip().partition("\n")[0]
    block = file.block_at(file.offset_of(line))
    if block is None or printed_source not in file.lines[line - 1].decode(errors="replace"):
        return None
    around = [n for n in block.nodes if isinstance(n, ast.stmt) and spans_line(n, line)]
    if not around or isinstance(around[-1], SCOPES):
        return None
    function = frame.get("function") or "<unknown>"
    return (
        Stop(block, around[-1]) if function[0] == "<" or function == block.function_name(around[-1]) else None
    )


def _matching_site_at(stop: Stop, message: Message) -> Candidate | None:
    candidates = matching_sites(message, stop.block, {})
    return next((candidate for candidate in candidates if candidate.site.statement is stop.statement), None)


def _raising_site_at(stop: Stop, message: Message) -> Site | None:
    """A `raise` or `assert` at the stop, unless its own text shows that this message is not its."""
    if not isinstance(stop.statement, (ast.Raise, ast.Assert)):
        return None
    site = next(site for site in sites_in(stop.block, {}) if site.statement is stop.statement)
    first_part = site.parts[0]
    is_open = any(HOLE in template or template in message.printed for template in first_part)
    return site if is_open else None


def _re_raises(stop: Stop) -> bool:
    """`raise`, `raise error`, `raise self.error` or `raise error.with_traceback(None)`."""
    if not isinstance(stop.statement, ast.Raise):
        return False
    raised = stop.statement.exc
    if isinstance(raised, ast.Call) and isinstance(raised.func, ast.Attribute):
        receiver = raised.func.value
        bindings = stop.block.local_bindings(last_name(receiver), receiver)
        if raised.func.attr == "with_traceback" or any(
            isinstance(node, ast.ExceptHandler) for node in bindings
        ):
            raised = receiver
    return not isinstance(raised, ast.Call) and not (raised and looks_like_a_class(last_name(raised)))


def _nearest(candidates: list[Candidate], frames: list[Frame]) -> Candidate | None:
    tied = [candidate for candidate in candidates if candidate.score >= TIE * candidates[0].score]
    return min(tied, key=lambda candidate: _depth_of(candidate.site, frames), default=None)


def _depth_of(site: Site, frames: list[Frame]) -> tuple[int, int]:
    """How far from the deepest frame the site's function is, and its file; `len(frames)` for absent."""
    module, function = module_name_of(site.path), site.block.function_name(site.statement)
    in_file = [depth for depth, frame in enumerate(frames) if module_name_of(frame["file"]) == module]
    in_function = [depth for depth in in_file if frames[depth].get("function") == function]
    return min(in_function, default=len(frames)), min(in_file, default=len(frames))
