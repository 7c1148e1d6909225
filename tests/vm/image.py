"""A stock Debian 12 disk image, built once and kept outside the checkout."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

PACKAGES = (
    "systemd-sysv dbus dbus-user-session udev libpam-systemd linux-image-cloud-amd64 sudo man-db "
    "bash-completion nginx-light curl openssl acl attr git gcc libc6-dev make nodejs python3 python3-pytest "
    "python3-venv"
).split()

# All that is added to Debian: a name, and a service that takes commands from the second disk.
FILES = {
    "etc/hostname": "lane\n",
    "etc/hosts": "127.0.0.1 localhost lane\n::1 localhost\n",
    "etc/resolv.conf": "",
    "etc/fstab": "/dev/vda / ext4 defaults 0 1\n/dev/vdb /lane ext4 ro 0 0\n",
    "etc/systemd/system/lane.service": (
        "[Service]\nExecStart=/usr/bin/python3 /lane/serve.py\nRestart=always\n"
        "TasksMax=infinity\nDelegate=yes\n"
    ),
}


def cache():
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "writ-vm"


def make_disk(tree, disk, size):
    subprocess.run(
        ["mke2fs", "-q", "-t", "ext4", "-d", tree, disk, size], check=True, stdout=subprocess.DEVNULL
    )


def base():
    """The directory that holds `disk`, `vmlinuz` and `initrd.img`."""
    done = cache() / hashlib.sha256(repr((PACKAGES, FILES)).encode()).hexdigest()[:12]
    if done.exists():
        return done
    print(f"building the Debian 12 image in {done}", flush=True)
    work = done.with_suffix(".new")
    if work.exists():
        # An interrupted mmdebstrap can leave /dev mounted in the tree.
        subprocess.run(["rm", "-rf", "--one-file-system", work], check=True)
    work.mkdir(parents=True)
    root = work / "root"
    include = "--include=" + ",".join(PACKAGES)
    subprocess.run(["mmdebstrap", "--quiet", "--variant=important", include, "bookworm", root], check=True)
    for path, text in FILES.items():
        (root / path).unlink(missing_ok=True)
        (root / path).write_text(text)
    (root / "lane").mkdir()
    (root / "etc/systemd/system/multi-user.target.wants/lane.service").symlink_to("../lane.service")
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root / name, work / name)
    make_disk(root, work / "disk", "8G")
    shutil.rmtree(root)
    work.rename(done)
    return done
