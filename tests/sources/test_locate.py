"""Each message here is printed by really running the code, and its line is taken from the real traceback."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.errors import UsageError

WORDINGS = '''
from pack.texts import TOO_LATE, complaint_about
SIZE = 3

def case_joined():
    raise RuntimeError(
        "Detected that the message is split "  # and commented
        'over two literals. It isn\\'t supported.'
    )

def case_f_string():
    raise ValueError(f"expected {SIZE}D input, but got {[1, 2]!r:} {{braces}}")

def case_self_documenting():
    assert SIZE == 0, f"{SIZE=}"

def case_percent():
    raise TypeError("only %d%% of %-5s was loaded" % (SIZE, "it"))

def case_format():
    raise KeyError("no entry {name!r} in the\\ntable {0}".format(SIZE, name="q"))

def case_plus():
    raise OSError("could not open " + str(SIZE) + " of the shards")

def case_built_up():
    message = "checkpoint is incomplete:"
    if SIZE:
        message += f" missing {SIZE} keys"
    if not SIZE:
        message += " and nothing else"
    raise RuntimeError(message)

def case_conditional():
    raise ValueError("weights are " + ("frozen solid" if SIZE else "absent"))

def case_triple_quoted():
    raise RuntimeError(f"""
def generated():
    kernel {SIZE} did not compile
""")

def case_one_word():
    raise AssertionError("unreachable")

def case_accents():
    raise ValueError(f"größe {SIZE} ist ungültig")

def case_imported_constant():
    raise TimeoutError(TOO_LATE.format(SIZE))

def case_exception_class():
    from pack.texts import ShapeError
    raise ShapeError(SIZE)

def case_message_function():
    raise ValueError(complaint_about(SIZE))

if SIZE:
    class Outer:
        class Inner:
            @staticmethod
            def method():
                raise ValueError("deep inside a conditional class")

case_nested = Outer.Inner.method

def case_unindented():
    sizes = [
1, 2]
    raise ValueError(
"a continuation line at the margin")
'''
TEXTS = """
TOO_LATE = "gave up waiting after {} seconds"

class ShapeError(Exception):
    def __init__(self, rank):
        super().__init__(f"a tensor of rank {rank} has no such axis")

def complaint_about(size):
    return f"size {size} is not a power of two"
"""
GUARDED = '''
import threading
from . import flags as switches
from .flags import is_tracing

LIMIT = 3
local = threading.local()

def run(x):
    """Raises "never while tracing is under way"."""
    busy = is_tracing()
    if x is None:
        pass
    elif busy and not switches.forced:
        if x > LIMIT or local.depth:
            raise RuntimeError("never while tracing is under way")

def check(x):
    torch._check_value(x > 0, lambda: f"{x} is not a positive count")
    try:
        x()
    except (OSError, KeyError):
        if x.fine:
            return
        raise ValueError("the callback has failed")
    log.warning("this text is only ever logged")

class Loader:
    def __init__(self):
        self.closed = False
    def close(self):
        self.closed = True
    def read(self):
        assert not self.closed, "the loader is closed"
'''
FLAGS = """
_tracing = False
forced = False

def is_tracing():
    return _tracing

def trace():
    global _tracing
    _tracing = True

def shadow():
    _tracing = None
"""
ELSEWHERE = """
import pack.flags

def reset(other):
    other._tracing = 1
    pack.flags._tracing = False
"""


@pytest.fixture(scope="module")
def locate(shared_environment):
    files = {"wordings": WORDINGS, "texts": TEXTS, "guarded": GUARDED, "flags": FLAGS, "elsewhere": ELSEWHERE}
    files["broken"] = "def oops(:\n    raise ValueError('in a file that does not parse')"
    shared_environment.install({f"pack/{name}.py": text for name, text in {**files, "__init__": ""}.items()})
    return lambda message: shared_environment.search.locate(message, "pack")["sites"]


def test_each_way_of_wording_leads_to_the_line_that_raised(locate, shared_environment, errors_of):
    errors = errors_of(shared_environment.python, "from pack.wordings import *")
    assert len(errors) == WORDINGS.count("case_")
    expected = {name: [frames[-1]] for name, (_, frames) in errors.items()}
    for reshape in (str, lambda message: f"\x1b[31m{textwrap.fill(message, 25)}\x1b[0m"):
        found = {name: locate(reshape(message))[:1] for name, (message, _) in errors.items()}
        assert {
            name: [
                {"file": site["path"], "line": site["line"], "function": site["function"]} for site in sites
            ]
            for name, sites in found.items()
        } == expected


@pytest.mark.parametrize(
    "part",
    [
        "message is split over two",
        "Detected that the message is spl...",
        "worker 3 died: Detected that the message is split over two literals. It isn't supported. Retrying.",
    ],
)
def test_a_part_or_a_wrapping_of_the_message_is_enough(locate, part):
    site = locate(part)[0]
    assert (site["function"], site["line"], site["end_line"]) == ("case_joined", 5, 8)


@pytest.mark.parametrize(
    "message",
    [
        "expected all tensors to be on the same device",
        "could not open a connection because the peer has gone away",
        "this text is only ever logged",
        "in a file that does not parse",
        "the",
    ],
)
def test_no_site_rather_than_a_guess(locate, message):
    assert locate(message) == []


def test_an_empty_message_is_refused(locate):
    with pytest.raises(UsageError, match="no message"):
        locate("RuntimeError: ")


@pytest.mark.parametrize(
    ("message", "exception", "guards"),
    [
        (
            "never while tracing is under way",
            "RuntimeError",
            ["not (x is None)", "busy and not switches.forced", "x > LIMIT or local.depth"],
        ),
        ("-1 is not a positive count", "ValueError", ["not (x > 0)"]),
        ("the callback has failed", "ValueError", ["except (OSError, KeyError)", "not (x.fine)"]),
        ("the loader is closed", "AssertionError", ["self.closed"]),
    ],
)
def test_guards_are_true_when_it_raises(locate, message, exception, guards):
    (site,) = locate(message)
    assert [guard["text"] for guard in site["guards"]] == guards
    assert (site["guard"], site["exception"]) == (guards[-1], exception)


def test_guards_are_followed_to_the_state_and_to_what_sets_it(locate):
    state = locate("never while tracing is under way")[0]["state"]
    shared = {variable["name"]: variable["process_wide"] for variable in state}
    assert shared == {"_tracing": True, "forced": True, "LIMIT": False, "local": False}
    assert state[0]["via"] == ["busy", "is_tracing", "_tracing"]
    assert [(each["file"], each["function"], each["text"]) for each in state[0]["assignments"]] == [
        ("pack/flags.py", "<module>", "_tracing = False"),
        ("pack/flags.py", "trace", "_tracing = True"),
        ("pack/elsewhere.py", "reset", "pack.flags._tracing = False"),
    ]


def test_an_attribute_belongs_to_its_object(locate):
    (closed,) = locate("the loader is closed")[0]["state"]
    assert not closed["process_wide"]
    assert [each["function"] for each in closed["assignments"]] == ["__init__", "close"]


WORDS = st.lists(
    st.sampled_from(["tensor", "must", "isn't", "100%", "{x}", '"rank"', "a\\b", "naïve"]), min_size=1
)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    parts=st.lists(WORDS.map(" ".join), min_size=1, max_size=4),
    value=st.integers() | st.lists(st.floats(), max_size=3) | st.text("ab :%{", max_size=6),
    style=st.sampled_from(["plus", "percent", "format"]),
)
def test_any_text_with_any_values_is_found(shared_environment, parts, value, style):
    parts = ["the generated message begins", *parts]
    escaped = [part.replace("{", "{{").replace("}", "}}") for part in parts]
    expression = {
        "plus": " + str(value) + ".join(map(repr, parts)),
        "percent": f"{'%(v)s'.join(part.replace('%', '%%') for part in parts)!r} % dict(v=value)",
        "format": f"{'{0}'.join(escaped)!r}.format(value)",
    }[style]
    shared_environment.install({"generated.py": f"def f(value):\n    raise ValueError({expression})\n"})
    sites = shared_environment.search.locate(eval(expression), "generated")["sites"]
    assert [site["line"] for site in sites] == [2]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(message=st.text(st.characters()) | st.sampled_from(["...", "KeyError: '", "\0", "word " * 50_000]))
def test_no_message_breaks_it(locate, shared_environment, message):
    result = shared_environment.search.explain(message, [], "pack")
    assert result == {"raise_site": None, "passed_on_by": None, "compiled": []}
