"""Find Python tracebacks and C++ terminations among a log's lines."""

from __future__ import annotations

import re
from collections import defaultdict

from orchestrator.diagnosis.activity import shows_progress, shows_success
from orchestrator.diagnosis.errors import Error, Incident, Origin
from orchestrator.diagnosis.finding import Frame
from orchestrator.diagnosis.frames import StackReader, is_top_level
from orchestrator.diagnosis.lines import Line

_HEADER = re.compile(r"Traceback \(most recent call last\)|^_{3,} (?:ERROR |test|Test).* _{3,}$")
_INDENTED_HEADER = re.compile(r"( {0,40})(?:traceback : )?Traceback \(most recent call last\)")
_CHAIN = re.compile(r"(During handling of the above exception)|The above exception was the direct cause")
_GROUP_MARGIN = re.compile(r" {2,40}[|+](?: |$)")
_GROUP_SIGN = re.compile(r'Exception Group Traceback|^ {2,40}(?:\|   File "|\+-\+-)')
_GROUP_RULE = re.compile(r" {0,40}\+-[+-]")
_ANNOUNCEMENTS = (
    (re.compile(r"Exception in thread |Unhandled exception in thread"), Origin.THREAD),
    (re.compile(r"Exception ignored |--- Logging error ---|Error in atexit\._run_exitfuncs"), Origin.IGNORED),
    (re.compile(r"Process [\w:-]{1,60}:$|Error executing job with overrides|=+ FAILURES =+"), Origin.PROCESS),
)
_CLEAN_UP = re.compile(r"(?:__del__|_run_finalizers|_exitfunc) |.*/resource_tracker\.py$")
_THREAD_START = "_bootstrap_inner"

_MODULES = r"\.?(?P<modules>(?:(?:[A-Za-z_]\w{0,60}|<locals>)\.){0,12})"
_ERROR_NAME = r"(?:[A-Z_]\w{0,80}?)??(?:Error|Exception|ExceptionGroup)"
_MESSAGE = r"(?:\([\w.]{1,80}\))?(?:: ?(?P<message>.*))?$"
_ERROR = re.compile(rf"(?:E {{3,12}})?{_MODULES}(?P<name>{_ERROR_NAME}){_MESSAGE}")
#: Any class can be raised, so after frames a name like `Unsupported` or `socket.timeout` counts too.
_ANY_CLASS = re.compile(rf"(?:E {{3,12}})?{_MODULES}(?P<name>[A-Za-z_]\w{{0,80}}){_MESSAGE}")
_CAMEL_CASE = re.compile(r"_?[A-Z]+[a-z]+[A-Z]")
#: Python writes the name, the colon and the message apart, so another thread's text can come between.
_TORN_NAME = re.compile(
    r"(?<!raise )(?<!except )(?<![A-Z_])(?:[A-Z][a-zA-Z]{0,60}?)??(?:Error|Exception)(?![(\]]| in thread)"
)
_TORN_MESSAGE = re.compile(r": [ :^~]*(.*?)[ ^~]*(?:File \".*)?$")
_FIGURE = re.compile(r"[-+\d.e% ]*")
_TERMINATE = re.compile(r"terminate called after throwing an instance of '(?:\w+::)*(\w+)")
_WHAT = re.compile(r"\s*what\(\): +(.*)")

#: Messages that go on in unindented lines. After any other, such a line is someone else's.
_LONG_MESSAGE = re.compile(
    r"^(?:InductorError|Unsupported|UserError|UnpicklingError|ImportError|\w*Compil\w+|Dist\w+Error)"
    r"|NCCL|TorchScript|building extension|Failed to import|(?i:error|failed)$|^\w+: $|:$"
)
_WORDY_LIBRARY = re.compile(
    r"(?:triton|torch\._\w+|ray|hydra|huggingface_hub|pydantic\w*|tensorflow|jax\w*)\."
)
_END_OF_MESSAGE = re.compile(
    # What torch and Hydra append to any error.
    r"Exception raised from |frame #\d|Set TORCH(?:DYNAMO_VERBOSE|_LOGS)|CUDA kernel errors might be"
    r"|Search for `cudaError|You can suppress this exception|Set the environment variable HYDRA"
    # What other programs print next.
    r"|\"\"\"$|\[[\w .:/-]{1,40}\](?!:$)|wandb: |srun: |slurmstepd|make(?:\[\d\])?: |\+ |Connection to "
    r"|\S+ exited with code|\S{1,300}:\d+: \w*(?:Warning|Error)|\S+: line \d+: "
    r"|Fatal Python error|Killed$|Aborted|Segmentation fault"
)
_MAX_MESSAGE_LINES = 60
_MAX_FRAMES = 2000
#: So many lines from elsewhere may come between two parts of what is printed as one.
_NEARBY = 4
_MAX_FOREIGN_LINES = 200


class _Writer:
    """Parses what one process wrote."""

    def __init__(self, incidents: list[Incident]) -> None:
        self._incidents = incidents
        self._stack = StackReader()
        self._start = 0
        self._open_headers = 0
        self._interleaved = False
        self._foreign_lines = 0
        self._announced: Origin | None = None
        self._last: Incident | None = None
        self._continues_last = False
        self._in_group = False
        self._message_is_open = False
        self._wraps_at = 0
        self._indent = 0

    def read(self, index: int, line: Line) -> None:
        text = self._without_margin(line.text)
        if line.is_bar or not text:
            self._message_is_open = False
        elif self._read_boundary(index, line, text):
            self._foreign_lines = 0
        elif errors := self._match_errors(text):
            for name, message in errors:
                self._add_error(index, Error(name, line, [_single(message)] if message else []))
            self._foreign_lines = 0
        elif self._message_is_open and self._continue_message(index, line, text):
            pass
        elif self._read_frame(index, text):
            self._foreign_lines = 0
        elif not text.startswith(" ") or not self._stack.frames:
            self._read_foreign_line()

    def _without_margin(self, text: str) -> str:
        """Groups draw a margin, and whoever quotes a traceback may indent all of it."""
        if header := _INDENTED_HEADER.match(text):
            self._indent = len(header[1])
        if text[: self._indent].isspace():
            text = text[self._indent :]
        elif self._indent and not self._open_headers:
            self._indent, self._message_is_open = 0, False
        if _GROUP_SIGN.search(text):
            self._in_group = True
        if not self._in_group:
            return text
        if _GROUP_RULE.match(text):
            # A numbered rule opens a member of the group; a plain one closes the group.
            self._continues_last = " " in text.strip()
            return ""
        margin = _GROUP_MARGIN.match(text)
        return text[margin.end() :] if margin else text

    def _read_boundary(self, index: int, line: Line, text: str) -> bool:
        """Reads the lines that begin a traceback or join two."""
        origin = next((origin for start, origin in _ANNOUNCEMENTS if start.match(text.lstrip(" ^"))), None)
        headers = len(_HEADER.findall(text))
        chain = _CHAIN.search(text)
        terminate = _TERMINATE.search(text)
        if not (origin or headers or chain or terminate):
            return False
        if origin:
            self._announced = origin
        if chain and self._last:
            self._last.errors[-1].was_being_handled = bool(chain[1])
            self._continues_last = True
        if headers:
            self._open_traceback(index, headers)
        self._message_is_open = False
        if terminate:
            self._last = Incident(Origin.PROCESS, index, index, [Error(terminate[1], line, [])])
            self._incidents.append(self._last)
            self._message_is_open = True
        return True

    def _open_traceback(self, index: int, headers: int) -> None:
        last = self._last
        if last and index - last.end <= _NEARBY and last.errors[-1].is_wrapper and not self._announced:
            self._continues_last = self._continues_last or self._message_is_open
        if self._foreign_lines > _NEARBY or not self._open_headers:
            self._stack, self._start, self._open_headers, self._interleaved = StackReader(), index, 0, False
        self._open_headers += headers
        self._interleaved = self._interleaved or self._open_headers > 1

    def _read_frame(self, index: int, text: str) -> bool:
        if not self._open_headers and not self._stack.frames:
            self._start = index
        del self._stack.frames[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2]
        return self._stack.read(text, after_header=bool(self._open_headers))

    def _read_foreign_line(self) -> None:
        self._foreign_lines += 1
        if self._foreign_lines > (_MAX_FOREIGN_LINES if self._open_headers else _NEARBY):
            self._stack, self._open_headers, self._interleaved = StackReader(), 0, False
            self._announced, self._continues_last, self._in_group = None, False, False

    def _add_error(self, index: int, error: Error) -> None:
        error.frames = _untangled(self._stack.frames, self._interleaved)
        if self._continues_last and self._last:
            incident = self._last
        else:
            start = self._start if error.frames or self._open_headers else index
            incident = Incident(Origin.LOGGED, start, index)
            self._incidents.append(incident)
        incident.errors.append(error)
        incident.end, incident.is_interleaved = index, self._interleaved
        if incident.origin is Origin.LOGGED:
            incident.origin = self._announced or _origin_of(error)
        self._last, self._continues_last = incident, False
        self._message_is_open = error.is_wrapper or (not self._interleaved and ":" in error.line.text)
        self._wraps_at = self._stack.width
        self._open_headers = max(0, self._open_headers - 1)
        if not self._open_headers:
            self._stack, self._announced, self._interleaved = StackReader(), None, False

    def _match_errors(self, text: str) -> list[tuple[str, str | None]]:
        """The name and message of each error on the line."""
        if self._interleaved and self._stack.frames and self._foreign_lines <= _NEARBY:
            unquoted = re.sub(r'File "[^"]*", line \d+, in \w+?(?=\b|[A-Z])', "", text)
            if name := _TORN_NAME.search(unquoted):
                message = _TORN_MESSAGE.search(unquoted, name.end())
                names = _TORN_NAME.findall(unquoted, 0, message.start() if message else len(unquoted))
                return [(name, message and message[1]) for name in names[: self._open_headers]]
        match = self._match_error(text)
        return [(_single(match["name"]), match["message"])] if match else []

    def _match_error(self, text: str) -> re.Match[str] | None:
        if not self._stack.frames and not self._open_headers:
            match = _ERROR.match(text)
            if not match or (self._message_is_open and self._belongs_to_message(text)):
                return None
            # With no traceback above them, "Error: ..." is a remark and "MeanSquaredError: 0.1" a metric.
            return None if match["name"] == "Error" or _FIGURE.fullmatch(match["message"] or "") else match
        if match := _ERROR.match(text):
            return match
        if self._stack.frames and (match := _ANY_CLASS.match(text)) and self._foreign_lines <= _NEARBY:
            name = match["name"]
            raised = f"raise {name}" in (self._stack.frames[-1].source or "")
            if raised or _CAMEL_CASE.match(name) or (match["modules"] and name not in ("py", "sh", "log")):
                return match
        return None

    def _belongs_to_message(self, text: str) -> bool:
        assert self._last is not None
        error = self._last.errors[-1]
        if self._wraps_at and error.message_lines:
            previous = error.message_lines[-1] if error.message_lines[1:] else error.line.text
            if len(previous) + len(text.partition(" ")[0]) + 1 >= self._wraps_at:
                return True
        is_long = _LONG_MESSAGE.search(error.headline) or _WORDY_LIBRARY.match(error.line.text)
        return text[0] in " \t" or error.is_wrapper or bool(is_long)

    def _continue_message(self, index: int, line: Line, text: str) -> bool:
        assert self._last is not None
        error = self._last.errors[-1]
        if what := _WHAT.match(text):
            error.line, text = line, what[1]
        elif error.name == "RayTaskError" and self._stack.read(text, after_header=False):
            # Ray quotes the task's frames and error with no header.
            self._continues_last, self._message_is_open = True, False
            return True
        elif (
            len(error.message_lines) >= _MAX_MESSAGE_LINES
            or line.level not in ("", error.line.level)
            or not self._belongs_to_message(text)
            or _END_OF_MESSAGE.match(text)
            or (not text.startswith(("  ", "\t")) and (shows_progress(line) or shows_success(line)))
        ):
            # RemoteTraceback opens its quotation with three quotation marks.
            self._message_is_open = error.is_wrapper and text == '"""'
            return self._message_is_open
        error.message_lines.append(text)
        self._last.end = index
        return True


def _single(text: str) -> str:
    """Two writers in step print everything twice over: "ValueErrorValueError"."""
    period = (text + text).find(text, 1)
    return text[:period] if period > 3 else text


def _origin_of(error: Error) -> Origin:
    if not error.frames:
        return Origin.LOGGED
    outermost = error.frames[0]
    if outermost.function == _THREAD_START and error.line.level == "":
        return Origin.THREAD
    if _CLEAN_UP.match(f"{outermost.function} {outermost.file}"):
        return Origin.IGNORED
    # A handler's traceback starts at the function that holds the `try`.
    return Origin.PROCESS if is_top_level(outermost) else Origin.LOGGED


def _untangled(frames: list[Frame], interleaved: bool) -> list[Frame]:
    """One copy of each frame, without the source lines: in a tangle they cannot be told apart."""
    if not interleaved:
        return list(frames)
    return list(dict.fromkeys(Frame(frame.file, frame.line, frame.function) for frame in frames))


def find_tracebacks(lines: list[Line], indexes: range) -> list[Incident]:
    incidents: list[Incident] = []
    writers: defaultdict[str, _Writer] = defaultdict(lambda: _Writer(incidents))
    for index in indexes:
        writers[lines[index].writer].read(index, lines[index])
    return incidents
