"""Real errors of the installed torch."""

import sys

import pytest

CASES = """
    import threading, torch

    def case_story():
        compiled = torch.compile(lambda x: x + 1, backend="eager")
        tracing, done = threading.Event(), threading.Event()
        def traced(x):
            tracing.set()
            done.wait()
            return x
        tracer = threading.Thread(target=torch.fx.symbolic_trace, args=[traced])
        tracer.start()
        tracing.wait()
        try:
            compiled(torch.ones(1))
        finally:
            done.set()
            tracer.join()

    def case_graph_break():
        torch.compile(lambda: torch._dynamo.graph_break(), backend="eager", fullgraph=True)()

    def case_backend():
        torch.compile(lambda x: x + 1, backend=lambda *_: case_learning_rate())(torch.ones(1))

    case_python = lambda: None.shape
    case_learning_rate = lambda: torch.optim.SGD([torch.ones(1)], lr=-1)
    case_backward = lambda: torch.ones(1).backward()
    case_linear = lambda: torch.nn.Linear(4, 5)(torch.ones(2, 3))
"""


@pytest.fixture(scope="module")
def errors(errors_of):
    return errors_of(sys.executable, CASES)


def test_the_storys_message_leads_to_the_flag_and_to_the_code_that_sets_it(own_search, errors):
    message, frames = errors["story"]
    site = own_search.locate(message)["sites"][0]
    assert (site["file"], site["line"]) == ("torch/_dynamo/eval_frame.py", frames[-1]["line"])
    flag = site["state"][0]
    assert (flag["name"], flag["process_wide"]) == ("_is_fx_tracing_flag", True)
    assert ("trace", "_is_fx_tracing_flag = True") in [
        (each["function"], each["text"]) for each in flag["assignments"]
    ]
    assert own_search.explain(message, frames) == {"raise_site": site, "passed_on_by": None, "compiled": []}


@pytest.mark.parametrize("statement", [r"= fn\(\*args, \*\*kwargs\)$", r"raise e\.remove_dynamo_frames"])
def test_the_storys_traceback_only_passes_the_error_on(own_search, errors, statement):
    message, frames = errors["story"]
    raised_at = frames[-1]
    matches = own_search.grep(statement, "torch._dynamo.eval_frame")["matches"]
    line = next(match["line"] for match in matches if match["line"] > raised_at["line"])
    result = own_search.explain(message, [*frames[:-1], {**raised_at, "line": line}])
    assert (result["raise_site"]["line"], result["passed_on_by"]["line"]) == (raised_at["line"], line)


def test_dynamo_strips_its_frames_from_a_graph_break(own_search, errors):
    result = own_search.explain(*errors["graph_break"])
    assert "torch._dynamo.graph_break()" in result["raise_site"]["source"]
    assert result["passed_on_by"]["source"].startswith("raise e.with_traceback")


def test_frames_choose_among_the_optimisers_that_share_a_text(own_search, errors):
    assert own_search.locate(errors["learning_rate"][0])["truncated"]
    assert own_search.explain(*errors["learning_rate"])["raise_site"]["file"] == "torch/optim/sgd.py"


def test_a_message_from_cpp_names_its_library(own_search, errors):
    result = own_search.locate(errors["backward"][0])
    assert result["sites"] == []
    assert any("libtorch_cpu" in library for library in result["compiled"])
    assert own_search.locate("RuntimeError: a message that is in no part of torch")["compiled"] == []


def test_a_python_copy_of_a_cpp_message_is_not_blamed(own_search, errors):
    result = own_search.explain(*errors["linear"])
    assert (result["raise_site"], result["passed_on_by"]) == (None, None)
    assert any("libtorch_cpu" in library for library in result["compiled"])


def test_an_error_quoted_inside_another_is_found(own_search, errors):
    assert "Invalid learning rate" in own_search.locate(errors["backend"][0])["sites"][0]["source"]


def test_pythons_own_message_is_not_blamed_on_torch(own_search, errors):
    assert own_search.explain(*errors["python"]) == {"raise_site": None, "passed_on_by": None, "compiled": []}
