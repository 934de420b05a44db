"""How often `src locate` ranks a message's own `raise` first, and how long the searches take.

    python benchmarks/locate_accuracy.py [--package torch] [--samples 2000] [--seed 0] [--misses]

The messages owe nothing to the search's own reading of the source: Python itself evaluates each `raise`
statement's argument, with made-up values for its variables.
"""

from __future__ import annotations

import argparse
import ast
import collections
import contextlib
import importlib.util
import random
import re
import statistics
import sys
import tempfile
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from orchestrator.agent.container.sources.search import SourceSearch

VALUES = (
    *("0", "3", "-1", "128", "0.5", "None", "True", "x", "weight", "cuda:0", "cpu", "torch.float16"),
    *("torch.Size([4, 512, 64])", "(2, 3)", "['q', 'k']", "<class 'torch.Tensor'>", "aten.add.Tensor"),
    *("layers.0.self_attn.q_proj", "/data/run/model.pt", "{'lr': 0.001}", "FakeTensor(..., size=(s0, 8))"),
)
BLANK = "\N{OBJECT REPLACEMENT CHARACTER}"
GREP_PATTERNS = (
    "_is_fx_tracing_flag",
    "def forward",
    r"class \w+Error\(",
    r"cuda_?graph|CUDAGraph",
    r"\d{12}",
)


def anything(draw: Callable[[], str]) -> Any:
    """An object that allows whatever a message does with a variable, and prints as a drawn value."""

    def another(*_: object, **__: object) -> Any:
        return anything(draw)

    def same_text(self: str, *_: object) -> str:
        return str.__str__(self)

    def concatenate(self: str, other: object) -> Any:
        return same_text(self) + other if type(other) is str else another()

    arithmetic = ("sub", "rsub", "mul", "rmul", "truediv", "floordiv", "mod", "neg", "or", "and", "pow")
    operators = ("call", "getitem", "getattribute", *arithmetic)
    members: dict[str, Any] = {f"__{name}__": another for name in operators}
    members.update({f"__{name}__": lambda *_: True for name in ("lt", "gt", "le", "ge", "contains")})
    members.update(__format__=same_text, __repr__=same_text, __add__=concatenate)
    members.update(__iter__=lambda _: iter([another()]), __index__=lambda _: 7, __float__=lambda _: 7.0)
    return type("Anything", (str,), members)(draw())


class Variables(dict[str, Any]):
    def __init__(self, draw: Callable[[], str]) -> None:
        super().__init__(str=str, textwrap=textwrap, dedent=textwrap.dedent)
        self._draw = draw

    def __missing__(self, name: str) -> Any:
        return anything(self._draw)


@dataclass(frozen=True)
class Statement:
    """A `raise`, or an `assert` or `torch._check` that may share its text."""

    path: str
    line: int
    exception: str | None
    preparations: tuple[CodeType, ...]
    message: CodeType

    def render(self, draw: Callable[[], str]) -> str:
        variables = Variables(draw)
        # Functions and comprehensions look names up here, not in `variables`.
        scope = {"__builtins__": variables}
        for preparation in self.preparations:
            with contextlib.suppress(Exception):
                exec(preparation, scope, variables)
        return str(eval(self.message, scope, variables))


def has_text(node: ast.AST) -> bool:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return any(isinstance(value, str) and " " in value for value in constants)


def statements_in(node: ast.AST, path: str, assignments: list[ast.stmt]) -> Iterator[Statement]:
    """`assignments` are those of text that run on the way to `node`."""
    message, exception = None, None
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call) and node.exc.args:
        message = next(filter(has_text, node.exc.args), node.exc.args[0])
        exception = ast.unparse(node.exc.func)
    elif isinstance(node, ast.Assert):
        message = node.msg
    elif isinstance(node, ast.Call) and "_check" in ast.unparse(node.func) and node.args:
        message = node.args[-1].body if isinstance(node.args[-1], ast.Lambda) else None
    if message is not None:
        used = {part.id for part in ast.walk(message) if isinstance(part, ast.Name)}
        needed = [each for each in assignments if any(getattr(p, "id", "") in used for p in ast.walk(each))]
        with contextlib.suppress(SyntaxError):
            preparations = tuple(compile(ast.Module([each], []), path, "exec") for each in needed)
            code = compile(ast.Expression(message), path, "eval")
            yield Statement(path, getattr(node, "lineno", 0), exception, preparations, code)
    for _, value in ast.iter_fields(node):
        earlier = assignments
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, (ast.stmt, ast.ExceptHandler, ast.match_case)) or isinstance(node, ast.Expr):
                yield from statements_in(child, path, earlier)
            if isinstance(child, (ast.Assign, ast.AugAssign)) and has_text(child):
                earlier = [*earlier, child]


def fixed_texts(package: str) -> tuple[dict[Statement, str], collections.Counter[str]]:
    """Each statement's message with its values blanked, and how many `raise` statements have none."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is not installed here.")
    texts = {}
    left_out: collections.Counter[str] = collections.Counter()
    for path in sorted(Path(spec.origin).parent.rglob("*.py")):
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:
            left_out["files in a newer syntax"] += 1
            continue
        for statement in statements_in(tree, str(path), []):
            try:
                text = statement.render(lambda: BLANK)
            except Exception:
                left_out["could not be evaluated"] += bool(statement.exception)
                continue
            if re.search("[A-Za-z]{2}", text):
                texts[statement] = re.sub(f"{BLANK}+", BLANK, " ".join(text.split()))
            else:
                left_out["no words of their own"] += bool(statement.exception)
    return texts, left_out


def middle_part(message: str) -> str:
    words = message.split()
    return " ".join(words[len(words) // 5 : len(words) - len(words) // 5]) if len(words) >= 12 else message


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def render_all(statements: list[Statement], shape: Callable[[Statement, str], str], seed: int) -> list[str]:
    chance = random.Random(seed)
    return [shape(each, each.render(lambda: chance.choice(VALUES))) for each in statements]


def as_printed(statement: Statement, text: str) -> str:
    return f"{statement.exception}: {text}" if (statement.exception or "").endswith("Error") else text


def drawn(statements: list[Statement], count: int, seed: int) -> list[Statement]:
    return random.Random(seed).sample(statements, min(count, len(statements)))


def report_accuracy(search: SourceSearch, options: argparse.Namespace) -> None:
    """A twin is another statement with the same text, which no search can tell from the right one."""
    texts, left_out = fixed_texts(options.package)
    text_at = {(statement.path, statement.line): text for statement, text in texts.items()}
    copies = collections.Counter(texts.values())
    raises = [statement for statement in texts if statement.exception]
    print(f"{len(raises)} raise statements; left out: {dict(left_out)}")
    raises = drawn(raises, options.samples, options.seed)
    checks = drawn([each for each in texts if not each.exception], options.samples, options.seed)
    rows: dict[str, tuple[list[Statement], Callable[[Statement, str], str]]] = {
        "raise, as printed": (raises, as_printed),
        "raise, wrapped": (raises, lambda _, text: textwrap.fill(text, 60)),
        "raise, middle part": (raises, lambda _, text: middle_part(text)),
        "assert and _check": (checks, as_printed),
    }
    columns = ("drawn", "has twins", "first", "or a twin", "if no twin", "in top 5", "no site", "p50/95 ms")
    print(f"{'':20}" + "".join(f"{column:>11}" for column in columns))
    for row, (sample, shape) in rows.items():
        outcomes: dict[str, list[bool]] = collections.defaultdict(list)
        times = []
        for statement, message in zip(sample, render_all(sample, shape, options.seed), strict=True):
            start = time.perf_counter()
            sites = search.locate(message, options.package)["sites"]
            times.append((time.perf_counter() - start) * 1000)
            places = [(site["path"], site["line"]) for site in sites]
            own = (statement.path, statement.line)
            outcomes["has twins"].append(copies[texts[statement]] > 1)
            outcomes["first"].append(places[:1] == [own])
            outcomes["or a twin"].append(bool(places) and text_at.get(places[0]) == texts[statement])
            outcomes["in top 5"].append(own in places)
            outcomes["no site"].append(not places)
            if not outcomes["has twins"][-1]:
                outcomes["if no twin"].append(places[:1] == [own])
            if options.misses and not outcomes["or a twin"][-1]:
                print(f"{row}: {own} {message[:200]!r} -> {places[:1]}", file=sys.stderr)
        if outcomes["if no twin"] and len(times) > 1:
            shares = "".join(f"{statistics.mean(outcomes[column]):11.1%}" for column in columns[1:-1])
            speed = f"{statistics.median(times):.0f}/{statistics.quantiles(times, n=20)[-1]:.0f}"
            print(f"{row:20}{len(sample):11}{shares}{speed:>11}")

    foreign = [each for each, text in fixed_texts(options.foreign)[0].items() if text not in copies]
    messages = render_all(drawn(foreign, options.samples, options.seed), as_printed, options.seed)
    guesses = [
        (text, sites[0]) for text in messages if (sites := search.locate(text, options.package)["sites"])
    ]
    print(
        f"\n{len(guesses) / len(messages):.1%} of {len(messages)} messages from {options.foreign} get a site"
    )
    for text, site in guesses if options.misses else []:
        print(f"foreign: {text[:200]!r} -> {site['score']} {site['source'][:200]!r}", file=sys.stderr)


def report_first_queries(package: str) -> None:
    queries = {
        "grep": GREP_PATTERNS[0],
        "locate": "Detected that you are using FX to symbolically trace a dynamo-optimized function",
    }
    for verb, text in queries.items():
        with tempfile.TemporaryDirectory() as cache:
            for state in ("no index", "index on disk"):
                with contextlib.closing(SourceSearch(sys.executable, cache)) as search:
                    print(
                        f"first {verb}, {state}: {milliseconds(getattr(search, verb), text, package):.0f} ms"
                    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the accuracy and speed of source search.")
    parser.add_argument("--package", default="torch")
    parser.add_argument("--foreign", default="sympy", help="a package whose messages should find nothing")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--misses", action="store_true", help="list on stderr the messages that it got wrong")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    report_first_queries(options.package)
    with (
        tempfile.TemporaryDirectory() as cache,
        contextlib.closing(SourceSearch(sys.executable, cache)) as search,
    ):
        search.locate("build every index", options.package)
        for pattern in GREP_PATTERNS:
            times = [milliseconds(search.grep, pattern, options.package) for _ in range(7)]
            print(f"warm grep {pattern}: {statistics.median(times):.0f} ms")
        print()
        report_accuracy(search, options)


if __name__ == "__main__":
    main()
