"""One QEMU machine with no network device, driven through a virtio port."""

import json
import os
import shlex
import socket
import subprocess
import time

QEMU = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-nic", "none", "-m", "2048"]
ACCELERATORS = {"kvm": ["-accel", "kvm", "-cpu", "host"], "tcg": ["-accel", "tcg", "-cpu", "Nehalem"]}
# QEMU translates a program anew for each address that it is loaded at, and empties its TLB whenever the kernel's
# defences against speculation switch page tables. Without either, starting a process takes a third of the time.
FOR_EMULATION = "norandmaps mitigations=off init_on_alloc=0"
BOOT_DEADLINE = 900


def best_accelerator(base, work):
    """KVM, if it starts this kernel at once. Some nested hosts offer it, then crawl."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    log = work / "probe.log"
    log.touch()
    probe = [*QEMU, *ACCELERATORS["kvm"], "-serial", f"file:{log}", "-kernel", base / "vmlinuz"]
    with subprocess.Popen([*probe, "-append", "console=ttyS0"], stderr=subprocess.DEVNULL) as qemu:
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and b"Linux version" not in log.read_bytes():
            time.sleep(0.1)
        qemu.kill()
    return "kvm" if b"Linux version" in log.read_bytes() else "tcg"


class Machine:
    def __init__(self, base, work, accelerator):
        self.base, self.work, self.accelerator = base, work, accelerator
        self.qemu = self.status = None
        subprocess.run(["cp", "--reflink=auto", "--sparse=always", base / "disk", work / "disk"], check=True)

    def boot(self):
        work = self.work
        (work / "port").unlink(missing_ok=True)
        tuning = FOR_EMULATION if self.accelerator == "tcg" else ""
        self.qemu = subprocess.Popen(
            [
                *QEMU,
                *ACCELERATORS[self.accelerator],
                *(
                    "-smp",
                    "2",
                    "-no-reboot",
                    "-kernel",
                    self.base / "vmlinuz",
                    "-initrd",
                    self.base / "initrd.img",
                ),
                *("-append", f"root=/dev/vda console=ttyS0 quiet panic=-1 {tuning}"),
                *(
                    "-chardev",
                    f"file,id=console,path={work}/console.log,append=on",
                    "-serial",
                    "chardev:console",
                ),
                *("-drive", f"file={work}/disk,format=raw,if=none,id=root"),
                *("-drive", f"file={work}/payload.disk,format=raw,if=none,id=payload,readonly=on"),
                *("-device", "virtio-blk-pci,drive=root", "-device", "virtio-blk-pci,drive=payload"),
                *("-chardev", f"socket,id=lane,path={work}/port,server=on,wait=off"),
                *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=lane,name=lane"),
                *("-device", "virtio-rng-pci"),
            ],
            stdin=subprocess.DEVNULL,
        )
        self.port = socket.socket(socket.AF_UNIX)
        while self.port.connect_ex(str(work / "port")):
            assert self.qemu.poll() is None, "QEMU did not start"
            time.sleep(0.1)
        self.replies = self.port.makefile("rb")
        self.attempt("systemctl is-system-running --wait", timeout=BOOT_DEADLINE)

    def reboot(self):
        self.attempt("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")
        self.qemu.wait(BOOT_DEADLINE)
        self.boot()

    def cut_power(self):
        """Returns the lines that the running script sent before the cut, and that nobody has read."""
        self.qemu.kill()
        self.qemu.wait()
        whole = (json.loads(line) for line in self.replies if line.endswith(b"\n"))
        return [reply["line"] for reply in whole if "line" in reply]

    def stop(self):
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()

    def is_busy(self):
        """Whether it is off, or has not finished the last script."""
        return self.qemu.poll() is not None or self.status is None

    def stream(self, script, user="root", timeout=600):
        """Yields each line of output, then leaves the exit status in `self.status`."""
        if user != "root":
            login = f"setpriv --reuid {user} --regid {user} --init-groups --reset-env"
            script = f"cd ~{user}; exec {login} bash -euo pipefail -c {shlex.quote(script)}"
        self.status = None
        self.port.settimeout(timeout + 60)
        self.port.sendall(json.dumps({"script": script, "timeout": timeout}).encode() + b"\n")
        for reply in map(json.loads, self.replies):
            if "status" in reply:
                self.status = reply["status"]
                return
            yield reply["line"]
        raise AssertionError(
            "the machine stopped:\n" + (self.work / "console.log").read_text(errors="replace")[-3000:]
        )

    def attempt(self, script, **how):
        output = "".join(self.stream(script, **how))
        return self.status, output

    def sh(self, script, **how):
        status, output = self.attempt(script, **how)
        assert status == 0, f"{script}\nexited {status}:\n{output}"
        return output.strip()

    def write(self, path, text, **how):
        self.sh(f"mkdir -p {os.path.dirname(path)}; printf %s {shlex.quote(text)} >{path}", **how)

    def wait_for(self, condition, timeout=300):
        self.sh(f"until {condition}; do sleep 1; done", timeout=timeout)
