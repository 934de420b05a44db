import subprocess

import pytest


def over_ssh(lab, command, user="root", stdin=b""):
    return subprocess.run([*lab.ssh_argv(user), command], input=stdin, capture_output=True)


def test_exec_passes_bytes_streams_and_status_through(own_lab):
    data = bytes(range(256)) * 1000
    result = over_ssh(own_lab, "pct exec 200 -- sh -c 'cat; cat /etc/hostname >&2; exit 7'", stdin=data)
    assert (result.returncode, result.stdout, result.stderr) == (7, data, b"ct200\n")


def test_exec_keeps_the_environment_but_resets_path(own_lab):
    kept = own_lab.on_node("LEAK=1 PATH=/usr/local/bin:$PATH pct exec 200 -- env").stdout.splitlines()
    assert {"LEAK=1", "PATH=/sbin:/bin:/usr/sbin:/usr/bin", "container=lxc", "TERM=linux"} <= set(kept)
    assert "LEAK" not in own_lab.on_node("LEAK=1 pct exec 200 --keep-env 0 -- env").stdout


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("pct exec 200 ls -l", 255, "Unknown option: l\n400 unable to parse option"),
        ("pct exec --keep-env 200 -- true", 255, "type check ('integer') failed - got 'true'"),
        ("pct exec 202 -- true", 255, "container '202' not running!"),
        ("pct exec 999 -- true", 2, "Configuration file 'nodes/pve1/lxc/999.conf' does not exist"),
        ("pct exec 200", 255, "missing command"),
        ("pct exec 203 -- python3", 127, 'Failed to exec "python3"'),
        ("BASH_ENV=x pct list", 255, "Insecure $ENV{BASH_ENV}"),
        ("pct start 200", 255, "CT 200 already running"),
        ("pct stop 202", 255, "CT 202 not running"),
        ("pct push 202 /etc/hostname /x", 255, "can only push files to a running CT"),
        ("pct push 200 /etc/hostname /no/x", 0, "failed to create file: /no/x"),
        ("pct pull 200 /absent /tmp/x", 0, "failed to open /absent"),
    ],
)
def test_errors_read_as_on_proxmox(own_lab, command, status, text):
    result = own_lab.on_node(command, check=False)
    assert result.returncode == status
    assert text in result.stderr


def test_only_root_and_sudoers_may_use_it(own_lab):
    assert over_ssh(own_lab, "sudo -n /usr/sbin/pct exec 200 -- id -u", "alice").stdout == b"0\n"
    assert b"Unable to load access control list" in over_ssh(own_lab, "/usr/sbin/pct list", "alice").stderr
    assert b"password is required" in over_ssh(own_lab, "sudo -n /usr/sbin/pct list", "bob").stderr


def test_list_follows_start_and_stop(own_lab):
    assert "202        running                 ct202 " in own_lab.on_node("pct start 202; pct list").stdout
    assert own_lab.on_node("pct stop 202; pct status 202").stdout == "status: stopped\n"


def test_push_and_pull_copy_a_file(own_lab):
    own_lab.on_node("pct push 200 /etc/hostname /root/a --perms 700 && pct pull 200 /root/a /root/b")
    assert own_lab.container_path(200, "/root/a").stat().st_mode & 0o777 == 0o700
    assert own_lab.node_path("/root/b").read_text() == "pve1\n"


def test_calls_are_counted_and_pct_can_be_absent(own_lab):
    before = own_lab.pct_calls()
    with own_lab.without_pct():
        assert over_ssh(own_lab, "pct list").returncode == 127
    own_lab.on_node("pct list")
    assert own_lab.pct_calls() == before + 1
