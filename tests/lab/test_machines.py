import subprocess

import paramiko
import psutil
import pytest

from tests.lab import Lab


def test_the_venv_has_its_packages_but_not_this_project(own_lab):
    names = ("yaml", "orchestrator", "trainer")
    probe = f"from importlib.util import find_spec; print([bool(find_spec(name)) for name in {names}])"
    assert (
        own_lab.in_container(200, f'{own_lab.venv}/bin/python -c "{probe}"').stdout
        == "[True, False, False]\n"
    )
    assert "Read-only" in own_lab.in_container(200, f"touch {own_lab.venv}/x", check=False).stderr


def test_reboot_ends_processes_and_keeps_only_the_disks(own_lab):
    own_lab.on_node("touch /root/kept /run/gone /dev/shm/gone; setsid sleep 999 >/dev/null 2>&1 &")
    assert own_lab.node_path("/run/gone").exists()
    before = own_lab.processes()
    own_lab.reboot()
    assert not any(process.is_running() for process in before)
    listing = "ls /root/kept /run/gone /dev/shm/gone; pct status 200"
    result = subprocess.run([*own_lab.ssh_argv(), listing], input="", capture_output=True, text=True)
    assert result.stdout == "/root/kept\nstatus: running\n"


def test_a_stopped_container_keeps_its_files_and_starts_again(own_lab):
    own_lab.in_container(201, "echo here >/root/file")
    own_lab.stop_container(201)
    assert own_lab.container_path(201, "/root/file").read_text() == "here\n"
    own_lab.start_container(201)
    assert own_lab.on_node("pct exec 201 -- cat /root/file").stdout == "here\n"


def test_a_small_disk_fills(own_lab):
    own_lab.mount_small_disk(200, "/mnt/small", 1)
    assert "No space left" in own_lab.in_container(200, "cat /dev/zero >/mnt/small/x", check=False).stderr
    assert own_lab.container_path(200, "/mnt/small/x").stat().st_size == 1 << 20


def test_password_login_until_sshd_forbids_it(own_lab):
    def log_in():
        with paramiko.Transport(("127.0.0.1", own_lab.direct_port)) as transport:
            transport.connect(username="alice", password=own_lab.password)

    log_in()
    own_lab.reconfigure_sshd(PasswordAuthentication="no")
    with pytest.raises(paramiko.BadAuthenticationType):
        log_in()


def test_cron_runs_a_users_table_after_a_reboot(own_lab):
    own_lab.on_node("mkfifo -m 666 /tmp/fired; echo '@reboot id -un >/tmp/fired' | sudo -u alice crontab -")
    own_lab.start_cron()
    assert own_lab.on_node("timeout 30 cat /tmp/fired").stdout == "alice\n"


def test_a_second_node_shares_only_the_bridge_and_leaves_nothing_running(own_lab, tmp_path):
    with Lab(tmp_path, name="pve2", network=own_lab) as second:
        second.in_container(200, f"busybox ping -c 1 {own_lab.address(200)}")
        second.stop_container(200)
        assert own_lab.on_node("pct status 200").stdout == "status: running\n"
        processes = second.processes()
    assert processes
    assert psutil.wait_procs(processes, timeout=0)[1] == []
