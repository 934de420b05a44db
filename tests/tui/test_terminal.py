"""The command itself, on a pseudo-terminal."""

import io
import re

import pexpect

COLOUR = r"\x1b\[(?:[\d;]*;)?(?:[349][0-8]|10[0-7])(?:;[\d;]*)?m"


def test_it_needs_a_terminal_and_a_sound_inventory(local):
    assert "needs a terminal" in local("dashboard", status=2).stderr
    local.inventory_file.write_text("targest: {}")
    child = local.terminal("dashboard")
    child.expect("targest")
    child.expect(pexpect.EOF)
    assert child.wait() == 2


def test_no_color_a_hostile_log_a_shell_and_quitting(local):
    local.sh(r"echo made > proof; printf '\033]52;c;eA==\007\033[31mlast words\033[0m\n'")
    child = local.terminal("dashboard", env={"NO_COLOR": "1", "TERM": "xterm-256color", "SHELL": "/bin/sh"})
    child.logfile_read = written = io.StringIO()
    child.expect("succeeded")
    child.send("/proof a/b")  # in one piece, as over a slow connection
    child.expect("/proof a/b  ")
    child.send("\x7f\x7f\x7f\r")
    child.expect("Compare")
    child.send("\r")
    child.expect("last words")
    assert "\x1b]52;" not in written.getvalue() and not re.search(COLOUR, written.getvalue())
    child.send("x")
    child.expect(r"[#$] ")
    child.sendline("sed s/made/seen/ proof; exit")
    child.expect("seen\r")
    child.expect("last words")
    child.send("q")
    child.expect(pexpect.EOF)
    assert child.wait() == 0 and "Traceback" not in written.getvalue()
