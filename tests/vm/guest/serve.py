"""Runs the host's shell scripts as root, one at a time, and sends each line back as it comes."""

import json
import os
import subprocess
import time

PORT = "/dev/virtio-ports/lane"
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


def send(port, **message):
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[port.write(data) :]


def serve(port, requests):
    for line in requests:
        request = json.loads(line)
        argv = [
            "timeout",
            "-k",
            "10",
            str(request["timeout"]),
            "bash",
            "-euo",
            "pipefail",
            "-c",
            request["script"],
        ]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(argv, env=ENVIRONMENT, cwd="/", start_new_session=True, **pipes) as child:
            for output in child.stdout:
                send(port, line=output.decode(errors="replace"))
        send(port, status=child.returncode)


while not os.path.exists(PORT):
    time.sleep(0.2)
with open(PORT, "r+b", buffering=0) as opened, open(os.dup(opened.fileno()), "rb") as lines:
    while True:
        # Reading ends while no host is connected.
        serve(opened, lines)
        time.sleep(0.2)
