"""What commands list for a person who is about to act."""

import re

import pexpect


def test_runs_are_named_and_sized_before_their_outputs_are_deleted(local):
    local.sh("head -c 5000 /dev/zero > out", "--name", "small")
    local.sh("head -c 3000000 /dev/zero > out; exit 3", "--name", "large", status=3)
    listed = r"(?s)3\.0 MB .*large .*failed 3.*\d kB .*small .*succeeded"
    assert re.search(listed, local("gc", "--outputs", "--dry-run").stdout)
    terminal = local.terminal("gc", "--outputs")
    terminal.expect(listed + ".*Delete 2 runs")
    terminal.sendline("n")
    terminal.expect(pexpect.EOF)
    assert len(local.json("ps")) == 2


def test_a_shortened_list_of_files_to_send_says_so(local):
    for number in range(45):
        local.write(f"{number}.py", str(number))
    terminal = local.terminal("deploy", "--dry-run")
    terminal.expect("and 5 more")
    terminal.expect(pexpect.EOF)
