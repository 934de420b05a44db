"""SSH as people have it, against a real sshd, with both clients."""

import os
import shutil
import socket
import subprocess
import sys

import pexpect
import psutil
import pytest

from tests.lab import Lab, missing_requirements
from tests.lab.ports import reserve_port
from tests.researcher import until

HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
HELLO = ("exec", "--", "cat", "/etc/hostname")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if missing := missing_requirements():
        pytest.skip(missing)
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def keygen(*arguments):
    return subprocess.run(
        ["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


class Laptop:
    """Has a home of its own, and an SSH configuration that keeps ssh away from the real one."""

    def __init__(self, person, lab, client):
        self.person, self.lab, self.client = person, lab, client
        self.ssh = person.folder / "my home/.ssh"
        self.ssh.mkdir(parents=True)
        person.env["HOME"] = str(self.ssh.parent)
        self.known_hosts = self.ssh / "known_hosts"
        self.host_key = lab.node_path(f"{HOST_KEY}.pub").read_text().strip()
        self.address = f"[127.0.0.1]:{lab.port}"
        shutil.copy(lab.known_hosts, self.known_hosts)
        self.configure("")
        self.use(host="127.0.0.1", user="root", port=lab.port, identity_file=str(lab.identity_file))
        self.changed_sshd = False

    def configure(self, text):
        (self.ssh / "config").write_text(
            f'{text}\nHost *\n IdentityFile "{self.ssh}/none"\n UserKnownHostsFile "{self.known_hosts}"\n'
            " GlobalKnownHostsFile /dev/null\n"
        )

    def config_for_jumps(self):
        """ssh hands its -F to the ssh for a jump host unquoted, so that path can have no space."""
        return str(shutil.copy(self.ssh / "config", self.person.folder))

    def use(self, vmid=200, **entry):
        self.entry = entry
        self.person.inventory = {
            "nodes": {"pve1": {**entry, "client": self.client}},
            "targets": {"a": {"node": "pve1", "vmid": vmid}},
        }
        self.person.save_inventory()

    def change(self, **entry):
        self.use(**{**self.entry, **entry})

    def sshd(self, **options):
        self.changed_sshd = True
        self.lab.reconfigure_sshd(**options)

    def new_key(self, *options, name="key", passphrase="", authorized=True):
        path = self.ssh / name
        keygen("-f", path, "-N", passphrase, "-a", "1", *(options or ("-t", "ed25519")))
        if authorized:
            with self.lab.node_path("/root/.ssh/authorized_keys").open("a") as file:
                file.write(path.with_suffix(".pub").read_text())
        return str(path)

    def gets_in(self):
        assert self.person(*HELLO).stdout == "ct200\n"

    def refusal(self):
        done = self.person(*HELLO, status=125)
        assert done.stdout == "" and done.stderr.count("Error:") == 1
        assert len(done.stderr.splitlines()) == 2, "a cause and a next step"
        return done.stderr

    def converse(self, *exchanges):
        """Returns the exit status, and all that was on the screen."""
        screen, terminal = "", self.person.terminal(*HELLO)
        for question, answer in exchanges:
            terminal.expect(question)
            screen += terminal.before + terminal.after
            terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
        terminal.close()
        return terminal.exitstatus, screen + terminal.before

    def server_log(self):
        return self.lab.node_path("/var/sshd.log").read_text()


@pytest.fixture(params=["paramiko", "openssh"])
def laptop(request, node, new_researcher):
    node.node_path("/var/sshd.log").write_text("")
    found = Laptop(new_researcher(), node, request.param)
    yield found
    if found.changed_sshd:
        node.reconfigure_sshd()


default_client = pytest.mark.parametrize("laptop", ["paramiko"], indirect=True)


@pytest.fixture
def agent(tmp_path_factory):
    """Its socket, and a way to add a key."""
    path = str(tmp_path_factory.mktemp("agent") / "socket")
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
        until(lambda: os.path.exists(path))
        env = {**os.environ, "SSH_AUTH_SOCK": path}
        yield path, lambda key: subprocess.run(["ssh-add", "-q", key], env=env, check=True)
        process.terminate()


def login(lab, port=None):
    return f' HostName 127.0.0.1\n Port {port or lab.port}\n User root\n IdentityFile "{lab.identity_file}"\n'


def test_an_alias_is_resolved_through_include_and_match_and_an_edit_takes_effect(laptop, node):
    (laptop.ssh / "lab.conf").write_text(
        f'Match originalhost box exec "false"\n Port 1\nMatch originalhost box exec "true"\n{login(node)}'
        " RequestTTY force\n RemoteCommand tmux\n LogLevel QUIET\n"
    )
    laptop.configure(f'Include "{laptop.ssh}/*.conf"')
    laptop.use(host="box")
    laptop.gets_in()
    (laptop.ssh / "first.conf").write_text("Host box\n User nobody\n")
    assert "refused the login as nobody" in laptop.refusal()


def test_two_jump_hosts_are_passed_in_order(laptop, node):
    laptop.sshd(LogLevel="DEBUG")
    laptop.configure(
        f"Host box\n{login(node, node.direct_port)} ProxyJump outer,alice@inner:{node.port}\n"
        f"Host outer inner\n{login(node)}"
    )
    laptop.use(host="box", ssh_config=laptop.config_for_jumps())
    laptop.gets_in()
    users = [
        line.split()[3] for line in laptop.server_log().splitlines() if line.startswith("Accepted publickey")
    ]
    assert users == ["root", "alice", "root"]


def test_a_jump_host_is_blamed_for_its_own_changed_key(laptop, node):
    laptop.configure(f"Host box\n{login(node, node.direct_port)} ProxyJump gate\nHost gate\n{login(node)}")
    laptop.use(host="box", ssh_config=laptop.config_for_jumps())
    laptop.known_hosts.write_text(f"{laptop.address} {node.identity_file.with_suffix('.pub').read_text()}")
    said = laptop.refusal()
    assert "jump host gate has changed" in said and laptop.address in said


def test_a_proxy_command_carries_the_connection_and_its_complaint_is_shown(laptop, node):
    with reserve_port() as closed:
        port = closed.getsockname()[1]
        laptop.change(port=port)
        laptop.known_hosts.write_text(f"[127.0.0.1]:{port} {laptop.host_key}\n")
        laptop.configure(f"ProxyCommand busybox nc %h {node.port}")
        laptop.gets_in()
        laptop.configure("ProxyCommand sh -c 'echo no tunnel to %h >&2'")
        assert "no tunnel to 127.0.0.1" in laptop.refusal()


def test_a_proxy_command_may_ask_its_own_questions(laptop, node):
    laptop.configure(
        f"Host gate\n HostName 127.0.0.1\n Port {node.port}\n User bob\n"
        f'Host 127.0.0.1\n ProxyCommand ssh -F "{laptop.ssh}/config" -W %h:%p gate'
    )
    assert "only on a terminal" in laptop.refusal() and "Failed" not in laptop.server_log()
    status, screen = laptop.converse(("assword.*: ", node.password))
    assert status == 0 and "ct200" in screen


def test_an_agent_signs(laptop, agent):
    laptop.person.env["SSH_AUTH_SOCK"] = agent[0]
    agent[1](laptop.new_key(name="other", authorized=False))
    agent[1](laptop.new_key("-t", "rsa", "-b", "2048"))
    laptop.change(identity_file=None)
    laptop.gets_in()


@pytest.mark.parametrize("kept", ["only the public half", "only the encrypted half"])
def test_identities_only_picks_one_of_a_named_agents_many_keys(laptop, agent, kept):
    for number in range(7):
        agent[1](laptop.new_key(name=f"other{number}", authorized=False))
    agent[1](key := laptop.new_key())
    keygen("-p", "-f", key, "-P", "", "-N", "never typed", "-a", "1")
    os.unlink(key if "public" in kept else f"{key}.pub")
    laptop.configure(f'IdentityAgent "{agent[0]}"\nIdentitiesOnly yes\nIdentityFile "{key}"')
    laptop.change(identity_file=None)
    laptop.gets_in()


@pytest.mark.parametrize("kind", [("-t", "ed25519"), ("-t", "rsa", "-b", "2048", "-m", "PEM")])
def test_a_passphrase_is_asked_for_once_a_link(laptop, kind):
    laptop.change(identity_file=laptop.new_key(*kind, passphrase="sésame open"))
    status, screen = laptop.converse(("assphrase.*: ", "wrong"), ("assphrase.*: ", "sésame open"))
    assert status == 0 and "ct200" in screen and "sésame" not in screen
    laptop.gets_in()


def test_a_password_is_asked_for_once_a_link_and_never_guessed(laptop, node):
    laptop.change(identity_file=None)
    assert "only on a terminal" in laptop.refusal()
    assert "Failed" not in laptop.server_log()
    status, screen = laptop.converse(("assword.*: ", "wrong"), ("assword.*: ", node.password))
    assert status == 0 and "ct200" in screen and node.password not in screen
    laptop.gets_in()


def test_ctrl_c_at_a_question_leaves_the_next_command_free_to_ask(laptop, node):
    laptop.change(identity_file=None)
    terminal = laptop.person.terminal(*HELLO)
    terminal.expect("assword.*: ")
    # Python misses a signal that comes just before a blocking read.
    until(lambda: psutil.Process(terminal.pid).status() == psutil.STATUS_SLEEPING)
    terminal.sendintr()
    terminal.expect(pexpect.EOF)
    assert laptop.converse(("assword.*: ", node.password))[0] == 0
    assert "Failed" not in laptop.server_log()


def test_a_second_factor_follows_the_key(laptop, node):
    laptop.sshd(UsePAM="yes", AuthenticationMethods="publickey,keyboard-interactive")
    assert "only on a terminal" in laptop.refusal()
    status, screen = laptop.converse(("assword: ", node.password))
    assert status == 0 and "ct200" in screen


def test_a_wrong_key_is_a_refused_login(laptop):
    laptop.sshd(PasswordAuthentication="no", KbdInteractiveAuthentication="no")
    laptop.change(identity_file=laptop.new_key(authorized=False))
    said = laptop.refusal()
    assert "refused the login as root" in said and "ssh-copy-id" in said


def test_a_users_certificate_logs_in(laptop, node):
    authority, key = (laptop.new_key(name=name, authorized=False) for name in ("authority", "key"))
    keygen("-s", authority, "-I", "test", "-n", "root", f"{key}.pub")
    shutil.copy(f"{authority}.pub", node.node_path("/etc/ssh/authority.pub"))
    laptop.sshd(TrustedUserCAKeys="/etc/ssh/authority.pub")
    laptop.change(identity_file=key)
    laptop.gets_in()


def test_an_unknown_host_key_is_refused_unless_someone_accepts_it(laptop, node):
    laptop.configure("StrictHostKeyChecking no\nHashKnownHosts yes")
    laptop.known_hosts.write_text(f"other.example {laptop.host_key}")  # with no line end
    assert "is not known" in laptop.refusal()
    assert laptop.converse(("yes/no.*", "no"))[0] == 125
    assert "Accepted" not in laptop.server_log()
    status, screen = laptop.converse(("yes/no.*", "yes"))
    assert status == 0 and keygen("-lf", node.node_path(HOST_KEY)).split()[1] in screen
    assert "127.0.0.1" not in laptop.known_hosts.read_text()
    assert keygen("-F", "other.example", "-f", laptop.known_hosts)
    laptop.person("disconnect")
    laptop.gets_in()


@pytest.mark.parametrize("how", ["changed", "revoked"])
def test_a_changed_or_revoked_host_key_is_always_refused(laptop, node, how):
    laptop.configure("StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes")
    laptop.known_hosts.write_text(
        f"{laptop.address} {node.identity_file.with_suffix('.pub').read_text()}"
        if how == "changed"
        else f"{laptop.address} {laptop.host_key}\n@revoked * {laptop.host_key}\n"
    )
    status, screen = laptop.converse()
    assert status == 125 and "has changed or was revoked" in screen and "ssh-keygen -R" in screen
    assert "Accepted" not in laptop.server_log()


@default_client
def test_a_list_of_revoked_host_keys_is_obeyed(laptop):
    (laptop.ssh / "revoked").write_text(laptop.host_key + "\n")
    laptop.configure(f'RevokedHostKeys "{laptop.ssh}/revoked"')
    assert "revoked" in laptop.refusal()


def test_a_host_is_known_by_any_of_its_keys_and_without_its_port(laptop, node):
    shutil.copy(
        key := laptop.new_key("-t", "rsa", "-b", "2048", authorized=False), node.node_path("/etc/ssh/rsa")
    )
    laptop.sshd(HostKey=f"{HOST_KEY}\nHostKey /etc/ssh/rsa")
    with open(f"{key}.pub") as public:
        laptop.known_hosts.write_text(f"# mine\r\n{laptop.address} {public.read().strip()}\r\n")
    laptop.gets_in()
    laptop.person("disconnect")
    laptop.known_hosts.write_text(f"127.0.0.1 {laptop.host_key}\n")
    laptop.gets_in()


def test_a_certificate_authority_vouches_only_for_the_hosts_that_it_signed(laptop, node):
    authority = laptop.new_key(name="authority", authorized=False)
    with open(f"{authority}.pub") as public:
        laptop.known_hosts.write_text(f"@cert-authority [127.0.0.*]:* {public.read()}")
    for principal in ("elsewhere.example", "127.0.0.1"):
        keygen("-s", authority, "-h", "-I", "node", "-n", principal, node.node_path(f"{HOST_KEY}.pub"))
        laptop.sshd(HostCertificate=f"{HOST_KEY}-cert.pub")
        if principal == "127.0.0.1":
            laptop.gets_in()
        else:
            assert "is not known" in laptop.refusal()
    node.node_path(f"{HOST_KEY}-cert.pub").unlink()


def test_ipv6(laptop, node):
    laptop.sshd(ListenAddress="127.0.0.1\nListenAddress ::1")
    laptop.known_hosts.write_text(f"[::1]:{node.direct_port} {laptop.host_key}\n")
    laptop.use(host=f"root@[::1]:{node.direct_port}", identity_file=str(node.identity_file))
    laptop.gets_in()
    assert "from ::1" in laptop.server_log()
    laptop.known_hosts.write_text(f"[::1]:{node.direct_port},{laptop.address} {laptop.host_key}\n")
    laptop.configure(
        f'IdentityFile "{node.identity_file}"\nHost box\n{login(node)}'
        f" ProxyJump root@[::1]:{node.direct_port}"
    )
    laptop.use(host="box", ssh_config=laptop.config_for_jumps())
    laptop.gets_in()


def test_banners_and_talkative_login_scripts_reach_no_output_and_rekeying_loses_nothing(laptop, node):
    script = node.node_path("/home/alice/.bashrc")
    script.write_text("printf 'Welcome\\n\\377 no line end'; echo careful >&2; seq 20000\n")
    laptop.sshd(Banner="/etc/hostname", RekeyLimit="1M")
    laptop.change(user="alice")
    data = os.urandom(6 << 20)
    done = laptop.person("exec", "--", "cat", input=data, text=False)
    script.unlink()
    assert done.stdout == data and done.stderr == b""


@default_client
def test_a_user_who_is_not_root_runs_jobs_through_sudo(laptop, node):
    laptop.change(user="alice")
    with node.node_path("/etc/pve/lxc/200.conf").open("a") as config:
        config.write("cpulimit: 1\n")
    assert laptop.person.sh("id -u; cat /etc/hostname; echo $OMP_NUM_THREADS").stdout == "0\nct200\n1\n"
    laptop.person.configure("node", node="pve1")
    assert laptop.person.sh("id -un", "-t", "node").stdout == "alice\n"
    laptop.change(user="bob")
    assert "NOPASSWD: /usr/sbin/pct" in laptop.refusal()


@default_client
def test_a_warning_of_sudos_does_not_hide_the_real_cause(laptop, node):
    sudoers, hosts = node.node_path("/etc/sudoers"), node.node_path("/etc/hosts")
    saved = {path: path.read_text() for path in (sudoers, hosts)}
    sudoers.write_text("Defaults fqdn\n" + saved[sudoers])
    hosts.write_text("")
    laptop.change(user="alice", vmid=203)
    try:
        assert "unable to resolve" in node.on_node("sudo -n true").stderr
        assert "Container 203 has no python3" in laptop.refusal()
    finally:
        for path, text in saved.items():
            path.write_text(text)


def test_a_node_that_refuses_or_says_nothing_is_unreachable(laptop):
    laptop.configure("ConnectTimeout 1")
    with reserve_port() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        for listener in (closed, mute):
            laptop.change(port=(port := listener.getsockname()[1]))
            assert f"Cannot reach pve1 at 127.0.0.1 port {port}" in laptop.refusal()


def test_a_node_without_python_says_so(laptop, node):
    script = node.node_path("/home/bob/.bashrc")
    script.write_text("PATH=/nowhere\n")
    laptop.change(user="bob")
    said = laptop.refusal()
    script.unlink()
    assert "pve1 has no python3" in said and "apt install" in said


@default_client
def test_each_reason_that_a_container_cannot_be_entered_has_its_message(laptop, node):
    node.node_path("/etc/pve/.vmlist").write_text(
        '{"ids": {"300": {"node": "pve2", "type": "lxc"}, "400": {"node": "pve1", "type": "qemu"}}}'
    )
    expected = {
        202: ("202 is stopped", "targets start"),
        203: ("203 has no python3", "apt install python3"),
        300: ("now on the node pve2", "orchestrator init"),
        400: ("is a virtual machine", "leave `vmid` out"),
        999: ("no container 999", "orchestrator init"),
    }
    for vmid, (cause, step) in expected.items():
        laptop.change(vmid=vmid)
        said = laptop.refusal().splitlines()
        assert cause in said[0] and step in said[1]
    laptop.change(vmid=201)
    with node.without_pct():
        assert "has no `pct`" in laptop.refusal()


@default_client
def test_a_broken_ssh_configuration_is_bad_usage(laptop):
    laptop.configure("Host 127.0.0.1\n ProxyJump gate\nHost gate\n ProxyJump 127.0.0.1")
    assert "circle" in laptop.person(*HELLO, status=2).stderr
    laptop.configure("Hots box")
    assert "line 1" in laptop.person(*HELLO, status=2).stderr
    assert (
        "no `ssh`" in laptop.person(*HELLO, status=125, env={"PATH": os.path.dirname(sys.executable)}).stderr
    )
