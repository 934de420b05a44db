"""The node's users and keys: root, alice (who may `sudo -n pct`) and bob (who may not)."""

import grp
import os
import subprocess
from pathlib import Path

from tests.lab.root_folders import write_files

USER_IDS = {"alice": 1001, "bob": 1002}
USERS = ("root", *USER_IDS)


def generate_key(path: Path) -> str:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def create_accounts(root: Path, authorized_key: str) -> None:
    # /usr/bin/crontab is setgid to this machine's number for the group.
    crontab_gid = grp.getgrnam("crontab").gr_gid
    passwd = (root / "etc/passwd").read_text() + "sshd:x:100:65534::/run/sshd:/usr/sbin/nologin\n"
    group = (root / "etc/group").read_text() + f"crontab:x:{crontab_gid}:\n"
    for name, uid in USER_IDS.items():
        passwd += f"{name}:x:{uid}:{uid}::/home/{name}:/bin/bash\n"
        group += f"{name}:x:{uid}:\n"
    pam = "auth required pam_unix.so\naccount required pam_permit.so\nsession required pam_permit.so\n"
    write_files(root / "etc", {"passwd": passwd, "group": group, "pam.d/other": pam, "login.defs": ""})
    sudoers = (
        'Defaults env_reset, secure_path="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"\n'
        "root ALL=(ALL:ALL) ALL\n"
        "alice ALL=(root) NOPASSWD: /usr/sbin/pct\n"
    )
    shadow = "".join(f"{name}:*:19000:0:99999:7:::\n" for name in USERS)
    write_files(root / "etc", {"sudoers": sudoers, "shadow": shadow}, mode=0o440)
    for name in USERS:
        home = root / ("root" if name == "root" else f"home/{name}")
        write_files(home, {".ssh/authorized_keys": authorized_key})
        for path in (home, *home.rglob("*")):
            os.chown(path, USER_IDS.get(name, 0), USER_IDS.get(name, 0))
    crontabs = root / "var/spool/cron/crontabs"
    crontabs.mkdir(parents=True)
    os.chown(crontabs, 0, crontab_gid)
    crontabs.chmod(0o1730)
    (root / "etc/cron.d").mkdir()
