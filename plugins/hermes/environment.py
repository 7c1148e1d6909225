"""Runs each command of Hermes's terminal and file tools through `writ sh`."""

import os
import re
import select
import shlex
import subprocess
import tempfile
import threading
from collections import deque
from typing import Any

from tools.environments.base import BaseEnvironment

from .client import Json, Writ

# The exit status of `writ sh` when it refused a command or ended it, and that of a line whose directory is gone.
REFUSED = 125
NO_DIRECTORY = 126
DIRECTORY_IS_GONE = "The command did not run."
# A poll waits while a check runs. If it timed out, Hermes would take its process for ended.
POLL_TIMEOUT = 3600
# Seconds within which most commands end. Hermes does not look for an interrupt meanwhile.
BRIEFLY = 0.05
START_IN_BACKGROUND = re.compile(r"\Amkdir -p \S+ && \( nohup bash -lc ")
SEARCH_WITH_GREP = re.compile(r"\A((?:set -o pipefail; )?grep -rnH\w* )--exclude-dir='\.\*'")
KILL_IN_BACKGROUND = re.compile(r"\Akill (\d+) 2>/dev/null\Z")


class RefusedError(Exception):
    """Hermes's file tools give the model an exception's text, but take a failed command for a missing file."""


class ShellEnvironment(BaseEnvironment):
    """One object serves all sessions and subagents, from several threads."""

    _persistent = True

    def __init__(self, writ: Writ, job: str, workspace: str, notices: deque[str], cwd: str, timeout: int) -> None:
        self.cwd: str
        super().__init__(cwd=cwd, timeout=timeout)
        self.writ = writ
        self.job = job
        self.workspace = workspace
        self.notices = notices

    def cleanup(self) -> None:
        """The shell is the attempt's, and ends with it."""

    def execute(
        self,
        command: str,
        cwd: str = "",
        *,
        timeout: int | None = None,
        stdin_data: str | None = None,
        bounded_capture: bool = False,
        **_: Any,
    ) -> Json:
        """Hermes bounds the output of the model's own commands, and of no others.

        The inherited method would send the host's sudo password in, and let a poll undo the model's `cd` or `export`.
        """
        cwd, timeout = cwd or self.cwd, timeout or self.timeout
        if bounded_capture:
            return self.run_for_the_model(command, cwd, timeout, stdin_data)
        if threading.current_thread().name.startswith("proc-poller-"):
            return self.poll(command)
        result, notice = self.run(self.line(searching_here(in_own_group(command)), cwd), timeout, stdin_data)
        if notice:
            self.notices.append(notice)
            if result["returncode"] == REFUSED:
                raise RefusedError(notice)
        if self.has_lost_its_directory(result):
            raise RefusedError(f"{cwd} is gone. Use `cd` in the terminal to go to a directory that is there.")
        return result

    def has_lost_its_directory(self, result: Json) -> bool:
        if result["returncode"] != NO_DIRECTORY or not result["output"].endswith(DIRECTORY_IS_GONE + "\n"):
            return False
        self.cwd = self.workspace
        return True

    def run_for_the_model(self, command: str, cwd: str, timeout: int, stdin: str | None) -> Json:
        """Returns a refusal as output: after an exception, Hermes would send the command three times more."""
        saved, marker = self._snapshot_path, self._cwd_marker
        keep_state = (
            f"_status=$?; export -p >{saved}.$$ && command -p mv -f {saved}.$$ {saved}; "
            f"printf '\\n{marker}%s{marker}\\n' \"$(pwd -P)\"; exit $_status"
        )
        result, notice = self.run(f"{self.line(command, cwd)}\n{keep_state}", timeout, stdin, bounded_capture=True)
        if self.has_lost_its_directory(result):
            result |= {"cwd": self.workspace, "cwd_observed": True}
            result["output"] += f"The next command starts in {self.workspace}.\n"
        self._update_cwd(result)
        if notice:
            result["output"] += f"\n{notice}"
        return result

    def poll(self, command: str) -> Json:
        """Hermes polls a background process until this raises. No poll may start an attempt after the last has ended."""
        result, notice = self.run(self.line(command, "/"), POLL_TIMEOUT, None, flags=("--no-start",))
        if notice and result["returncode"] == REFUSED:
            status = self.writ.call("work_status", job=self.job)
            if not status.get("running"):
                raise RefusedError(notice)
        elif notice:
            self.notices.append(notice)
        return result

    def line(self, command: str, cwd: str) -> str:
        """The command comes first, since that is what `writ status` shows of a line.

        Its standard error joins its output, so that the standard error of `writ sh` holds only what writ says.
        """
        return (
            f"_run={shlex.quote(command)}\n"
            f"exec 2>&1; . {self._snapshot_path} 2>/dev/null\n"
            f"builtin cd -- {self._quote_cwd_for_cd(cwd)} || {{ echo '{DIRECTORY_IS_GONE}'; exit {NO_DIRECTORY}; }}\n"
            'eval "$_run"'
        )

    def run(
        self, line: str, timeout: int, stdin: str | None, bounded_capture: bool = False, flags: tuple[str, ...] = ()
    ) -> tuple[Json, str]:
        """Returns Hermes's result, and what writ said beside the command's output."""
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
            given.write((stdin or "").encode("utf-8", "surrogateescape"))
            given.seek(0)
            try:
                process = subprocess.Popen(
                    [self.writ.command, "sh", *flags, "-c", line, "--", self.job],
                    env=os.environ | self.writ.env,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=said,
                    # Ctrl-C at Hermes's prompt is not for a command of another session.
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                advice = "Shorten the command if it is very long. Otherwise ask the owner to run `writ doctor`."
                return {"output": "", "returncode": REFUSED}, f"writ: Nothing ran: {error}. {advice}"
            with process:
                wait_briefly(process)
                result = self._wait_for_process(process, timeout=timeout, bounded_capture=bounded_capture)
            said.seek(0)
            return result, said.read().decode("utf-8", "replace").strip()


def wait_briefly(process: subprocess.Popen[bytes]) -> None:
    """Hermes sleeps ever longer between its looks at a process, and so would see a quick command's end late."""
    if process.stdout:
        closed = select.poll()
        closed.register(process.stdout, select.POLLHUP)
        # `writ sh` closes its output only by ending.
        if closed.poll(BRIEFLY * 1000):
            process.wait()


def in_own_group(command: str) -> str:
    """Adapts the commands with which Hermes starts and kills a background process on any backend but its local one.

    As they are, a login shell would lose the job's PATH, and the kill would reach only the process's parent.
    """
    if START_IN_BACKGROUND.match(command):
        return "set -m; " + command.replace("nohup bash -lc ", "nohup bash -c ", 1)
    return KILL_IN_BACKGROUND.sub(r"kill -- -\1 2>/dev/null", command)


def searching_here(command: str) -> str:
    """Where the sandbox has no ripgrep, Hermes has grep skip hidden directories, with a pattern that also skips `.`."""
    return SEARCH_WITH_GREP.sub(r"\1--exclude-dir='.[!./]*'", command)
