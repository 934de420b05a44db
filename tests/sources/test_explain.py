import pytest

PACKAGE = """
def first():
    raise ValueError("one text in two functions")

def second():
    raise ValueError("one text in two functions")

def stripped():
    try:
        first()
    except ValueError as error:
        raise error.with_traceback(None)

def _check(condition, message):
    if not condition:
        raise RuntimeError(message())

def checked(size):
    _check(size > 0, lambda: f"size {size} is too small")

def bare(size):
    assert size > 0
"""
CASES = """
    import pack
    case_second = pack.second
    case_stripped = pack.stripped
    case_checked = lambda: pack.checked(0)
    case_bare = lambda: pack.bare(0)
"""


@pytest.fixture(scope="module")
def errors(shared_environment, errors_of):
    shared_environment.install({"pack/__init__.py": PACKAGE})
    return errors_of(shared_environment.python, CASES)


@pytest.mark.parametrize(
    ("case", "raised_in", "passed_on_in"),
    [
        ("second", "second", None),
        ("stripped", "first", "stripped"),
        ("checked", "checked", None),
        ("bare", "bare", None),
    ],
)
def test_tells_the_raise_from_the_end_of_the_traceback(
    shared_environment, errors, case, raised_in, passed_on_in
):
    result = shared_environment.search.explain(*errors[case])
    assert result["raise_site"]["function"] == raised_in
    assert (result["passed_on_by"] or {}).get("function") == passed_on_in


def test_a_frame_of_another_version_breaks_the_tie_but_is_not_quoted(shared_environment, errors):
    frame = {"file": "/elsewhere/site-packages/pack/__init__.py", "line": 11, "function": "second"}
    result = shared_environment.search.explain(errors["second"][0], [frame])
    assert (result["raise_site"]["function"], result["passed_on_by"]) == ("second", None)


def test_a_shifted_line_in_the_right_function_is_not_said_to_pass_it_on(shared_environment, errors):
    message, frames = errors["stripped"]
    frames = [{**frames[-1], "source": "raise something_else"}]
    assert shared_environment.search.explain(message, frames)["passed_on_by"] is None
