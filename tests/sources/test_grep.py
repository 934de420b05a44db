import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.errors import UsageError

TEXT = st.text("abAB_ .(é\n", max_size=30)
ATOMS = st.sampled_from(
    ["a", "b", "AB", "ab_", " ", r"\.", r"\(", "é", ".", r"\w", r"\b", "[ab]", "^", "$", r"\s"]
)
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds(
            str.format, st.sampled_from(["(?:{})?", "({})+", "({})*", "(?i:{})", "(?!{})", "(?={})"]), inner
        )
    ),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(pattern=PATTERNS, texts=st.lists(TEXT, min_size=3, max_size=3), ignore_case=st.booleans())
def test_finds_just_what_trying_every_line_finds(shared_environment, pattern, texts, ignore_case):
    shared_environment.install({f"sample/f{number}.py": text.encode() for number, text in enumerate(texts)})
    expected = [
        (f"sample/f{number}.py", line_number, line)
        for number, text in enumerate(texts)
        for line_number, line in enumerate(text.splitlines(), 1)
        if re.search(pattern, line, re.IGNORECASE if ignore_case else 0)
    ]
    matches = shared_environment.search.grep(pattern, "sample", ignore_case=ignore_case)["matches"]
    assert [(match["file"], match["line"], match["text"]) for match in matches] == expected


def test_context_and_limit(environment):
    environment.install({"pack/a.py": "one\nhit\nthree\nhit\n", "pack/notes.txt": "hit\n"})
    result = environment.search.grep("hit", "pack", context=2, limit=1)
    assert result == {
        "root": str(environment.site_packages),
        "matches": [
            {"file": "pack/a.py", "line": 2, "text": "hit", "before": ["one"], "after": ["three", "hit"]}
        ],
        "truncated": True,
    }
    assert not environment.search.grep("hit", "pack", limit=2)["truncated"]


def test_numbers_lines_as_python_does_in_odd_files(environment):
    environment.install({"pack/a.py": b"\xef\xbb\xbfhit\r\n\x0c\n\xff\rhit\r\n" + b"hit" * 100_000})
    matches = environment.search.grep("^(hit)+$", "pack")["matches"]
    assert [match["line"] for match in matches] == [1, 4, 5]
    assert len(matches[2]["text"]) < 2000


def test_a_runaway_pattern_is_refused_and_the_search_lives_on(environment):
    environment.install({"pack/a.py": "a" * 60})
    with pytest.raises(UsageError, match=r"took more than .* on pack/a\.py"):
        environment.search.grep("(a+)+[bc]", "pack")
    assert environment.search.grep("a", "pack")["matches"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"pattern": "forward("}, "not a valid regular expression"),
        ({"pattern": "x", "context": -1}, "cannot be -1"),
    ],
)
def test_bad_arguments_are_named(shared_environment, arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        shared_environment.search.grep(**arguments)
