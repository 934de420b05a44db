"""`shell` and `forward`."""

import contextlib
import json
import os
import signal
import socket
import termios
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pexpect

from tests.researcher import lab_inventory, until

PROMPT = r"\([\w.-]+\) [^\r\n]*[#$] "
ECHO_SERVER = """
import socket, sys, threading
def echo(connection):
    with connection:
        connection.sendall(connection.makefile("rb").read()[::-1])
server = socket.create_server(("::1", 7000), family=socket.AF_INET6)
print("listening")
while True:
    threading.Thread(target=echo, args=(server.accept()[0],)).start()
"""


def open_shell(person, *options):
    terminal = person.terminal("shell", *options, env={"TERM": "vt100", "HOME": str(person.folder)})
    terminal.expect(PROMPT)
    return terminal


def ask(terminal, command):
    terminal.sendline(f'echo "<$({command})"">"')
    terminal.expect(r"<([^$\r\n]*)>")
    return terminal.match[1]


def status_of(terminal):
    terminal.expect(pexpect.EOF)
    terminal.close()
    return terminal.exitstatus


def holders(person):
    return [gpu["run"] for gpu in person.json("targets", "-t", "a")[0]["gpus"]]


def test_a_shell_is_a_real_terminal(anywhere):
    terminal = open_shell(anywhere)
    assert ask(terminal, "tty").startswith("/dev/") and ask(terminal, "printenv TERM") == "vt100"
    terminal.setwinsize(33, 111)
    until(lambda: ask(terminal, "stty size") == "33 111")
    program = "signal.signal(signal.SIGCONT, lambda *_: print(7 * 7)); print(6 * 7)"
    terminal.sendline(f"python3 -c 'import signal, time; {program}; [time.sleep(0.1) for _ in range(6000)]'")
    terminal.expect("42\r\n")
    terminal.sendcontrol("z")
    terminal.expect("Stopped")
    terminal.sendline("fg")
    terminal.expect("49\r\n")
    terminal.sendintr()
    terminal.expect("KeyboardInterrupt")
    terminal.expect(PROMPT)
    terminal.sendline("exit 7")
    terminal.expect(pexpect.EOF)
    assert termios.tcgetattr(terminal.child_fd)[3] & termios.ICANON, "the terminal is as it was"
    terminal.close()
    assert terminal.exitstatus == 7


def test_a_shell_is_in_the_environment_and_the_runs_folder_whatever_bashrc_does(orch, lab):
    lab.container_path(200, "/root/.bashrc").write_text("PATH=/usr/bin:/bin; cd /tmp; mine=kept\n")
    orch.write("sub/code.txt", "code")
    orch.sh("echo made > out.txt", "-e", "SEED=3", cwd=orch.project / "sub")
    terminal = open_shell(orch, "--run", "last")
    assert ask(terminal, "which python") == f"{lab.venv}/bin/python"
    assert ask(terminal, "cat code.txt out.txt") == "codemade"
    assert ask(terminal, "echo $SEED $mine") == "3 kept"
    lab.relay.cut()
    terminal.expect("Lost the connection")
    assert status_of(terminal) == 125
    until(lambda: "bash" not in lab.in_container(200, "cat /proc/[0-9]*/comm", check=False).stdout)


def test_a_shell_without_a_terminal_reads_its_commands_from_the_pipe(local):
    done = local(
        "shell", "--gpus", "0", input='echo "<$CUDA_VISIBLE_DEVICES>"; echo no >&2; exit 3', status=3
    )
    assert (done.stdout, done.stderr) == ("<>\n", "no\n")
    assert "Command not found" in local("shell", "--", "no-such-program", status=127).stderr


def test_a_shell_holds_its_gpus_for_as_long_as_it_lives(new_lab, new_researcher):
    lab = new_lab(gpus=2)
    orch = new_researcher(lab_inventory(lab))
    assert "could never start" in orch("shell", "--gpus", "3", status=2).stderr
    first = orch.submit("sleep 600")
    waiting = orch.terminal("shell", "--gpus", "2")
    waiting.expect("is queued")
    waiting.sendintr()
    assert status_of(waiting) == 130
    assert [run["id"] for run in orch.json("ps")] == [first]

    terminal = open_shell(orch, "--gpus", "1")
    mine = ask(terminal, "printenv CUDA_VISIBLE_DEVICES")
    assert {mine, *orch.json("show", first)["gpus"]} == set(lab.gpu_uuids)
    assert orch.json("show", "last")["id"] == first
    behind = orch.submit("echo $CUDA_VISIBLE_DEVICES")
    assert orch.state(behind) == "queued"
    terminal.sendeof()
    assert status_of(terminal) == 0
    assert orch("logs", "-f", behind).stdout == f"{mine}\n"

    terminal = open_shell(orch, "--gpus", "1")
    orch("stop", *(set(holders(orch)) - {first}))
    terminal.expect("stopped by ada")
    assert status_of(terminal) == 128 + signal.SIGHUP

    terminal = open_shell(orch, "--gpus", "1")
    assert None not in holders(orch)
    terminal.kill(signal.SIGKILL)
    until(lambda: None in holders(orch), seconds=90)
    assert "bash" not in lab.in_container(200, "cat /proc/[0-9]*/comm", check=False).stdout


def test_python_gets_a_shell_for_the_length_of_a_block(new_lab, new_researcher, monkeypatch):
    lab = new_lab(gpus=1)
    orch = new_researcher(lab_inventory(lab))
    with orch.client(monkeypatch).shell(
        ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; sleep 600"], gpus="all"
    ) as session:
        assert next(session.output())[1].decode().split() == lab.gpu_uuids
        assert holders(orch) != [None]
    assert holders(orch) == [None]


@contextlib.contextmanager
def forwarding(person, *arguments):
    with person.start("forward", "--json", *arguments) as process:
        try:
            yield json.loads(process.stdout.readline()), process
        finally:
            process.kill()


def test_forward_reaches_a_server_on_the_containers_own_loopback(orch, lab):
    orch.write("page.txt", "served")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Address already in use" in orch("forward", f"{port}:{port}", status=1).stderr
        with forwarding(orch, port) as (opened, process):
            assert opened["local_port"] != port
            with socket.create_connection(("127.0.0.1", opened["local_port"])) as early:
                assert early.recv(1) == b""
            until(lambda: f"Nothing listens on port {port}" in process.stderr.readline())
            orch.await_output(orch.submit(f"python3 -m http.server -b 127.0.0.1 {port}"), "Serving")
            browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert browser.open(f"{opened['url']}/page.txt").read() == b"served"
            lab.relay.cut()

            def reloaded():
                with contextlib.suppress(OSError):
                    return browser.open(f"{opened['url']}/page.txt").read()

            assert until(reloaded) == b"served"
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130


def test_forward_carries_many_large_streams_at_once_and_each_half_ends_by_itself(orch, monkeypatch):
    orch.write("server.py", ECHO_SERVER)
    orch.await_output(run := orch.submit("python3 server.py", "-t", "b"), "listening")

    def exchange(size):
        data = os.urandom(size)
        with socket.create_connection(("127.0.0.1", opened.port)) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read() == data[::-1]

    with (
        orch.client(monkeypatch) as client,
        client.forward(7000, run=run) as opened,
        ThreadPoolExecutor(16) as pool,
    ):
        assert all(pool.map(exchange, [12 << 20, 0, *[100_000] * 30]))
    socket.create_server(("127.0.0.1", opened.port)).close()


def test_forward_refuses_what_cannot_work(orch):
    for ports in ("http", "0", "70000", "1:2:3"):
        assert "port" in orch("forward", ports, status=2).stderr.lower()
    assert "on this machine already" in orch("forward", "-t", "local", "6006:6006", status=2).stderr
    orch.configure("a", vmid=202)
    assert "is stopped" in orch("forward", "6006", status=1).stderr
