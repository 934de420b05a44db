import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.tui.log_window import MAX_LINES, LogWindow, drawn


def shown(window):
    return [drawn(line).plain for line in window.lines]


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"one\r\ntwo\n", ["one", "two", ""]),
        (b"\r 10%|#  |\r100%|###|\ndone", ["100%|###|", "done"]),
        (b"a long line\rshort", ["shortg line"]),
        (b"a long line\r\x1b[Kshort", ["short"]),
        (b"outer 1\n\rinner 1\x1b[A\router 2\n\rinner 2\x1b[A", ["outer 2", "inner 2"]),
        (b"12%\b\b\b13%", ["13%"]),
        (b"a\tb", ["a       b"]),
        (b"\x1b]0;title\x07\x1b]52;c;eA==\x07\x1b[2J\x1b[?1049l\x07\xc2\x9b[bold]x", ["[bold]x"]),
        (b"\x1b]8;;https://lab.example\x1b\\link\x1b]8;;\x1b\\", ["link"]),
        (b"\xff \xe2\x80\xae", ["\ufffd \\u202e"]),
    ],
)
def test_lines_look_as_on_a_terminal_however_the_bytes_arrive(data, lines):
    dripped = LogWindow()
    for byte in data:
        dripped.append(bytes([byte]))
    assert shown(LogWindow.of(0, data)) == shown(dripped) == lines


def test_a_colour_lasts_over_lines_until_it_is_reset():
    lines = LogWindow.of(0, b"\x1b[31mred\nstill\x1b[0m\nplain").lines
    assert [[span.style.color.number for span in drawn(line).spans] for line in lines] == [[1], [1], []]


PIECES = st.sampled_from(
    [b"\x1b", b"[", b"]", b"A", b"m", b"38;", b"5;", b"999", b"\r", b"\n", b"\b", b"x" * 3000]
)


@given(st.lists(PIECES | st.binary(max_size=4), max_size=40))
def test_no_control_character_survives(pieces):
    window = LogWindow()
    for piece in pieces:
        window.append(piece)
    assert not [c for line in shown(window) for c in line if c < " " or "\x7f" <= c <= "\x9f"]
    assert window.end == len(b"".join(pieces))


def test_a_long_line_loses_nothing_and_a_long_bar_keeps_little():
    assert "".join(shown(LogWindow.of(0, ("x" + "é" * 9000).encode()))) == "x" + "é" * 9000
    (bar,) = LogWindow.of(0, b"".join(b"\r%d" % n for n in range(100_000))).lines
    assert drawn(bar).plain == "99999" and len(bar.data) <= 4096


def test_paging_back_and_forth_keeps_every_line_at_its_offset():
    log = b"".join(b"line %d\n" % n for n in range(20_000))

    def check(window):
        assert len(window.lines) < 2 * MAX_LINES
        assert b"\n".join(line.data for line in window.lines) == log[window.start : window.end]
        assert all(log.startswith(line.data, line.offset) for line in window.lines)

    window = LogWindow.of(len(log) - 5001, log[-5001:])
    while window.start:
        start = max(0, window.start - 5001)
        window.prepend(start, log[start : window.start], keep=window.start)
        check(window)
    while window.end < len(log):
        window.append(log[window.end : window.end + 5001])
        check(window)
