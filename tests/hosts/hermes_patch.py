"""Applies patches with the code behind Hermes's `patch` tool.

Reads a JSON list of [directory, patch], and prints a list that says of each whether it was applied.
"""

import json
import subprocess
import sys

from tools.file_operations import ShellFileOperations


class Shell:
    """A terminal for Hermes's file tools that starts no login shell."""

    def __init__(self, cwd):
        self.cwd = cwd

    def execute(self, command, cwd, stdin_data="", **_options):
        done = subprocess.run(
            ["/bin/bash", "-c", command], cwd=cwd, input=stdin_data.encode(), capture_output=True, check=False
        )
        return {"output": done.stdout.decode(), "returncode": done.returncode}


cases = json.load(sys.stdin)
print(json.dumps([ShellFileOperations(Shell(directory)).patch_v4a(patch).success for directory, patch in cases]))
