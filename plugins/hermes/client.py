"""writ's executable, as `writ connect hermes` recorded it in settings.json."""

import functools
import json
import os
import subprocess
from typing import Any

Json = dict[str, Any]

OPEN_STATES = {"running", "reconciliation_required", "needs_review", "blocked"}


class Writ:
    def __init__(self, settings: Json) -> None:
        self.command: str = settings.get("command", "writ")
        self.mode: str = settings.get("mode", "full")
        self.env = {"WRIT_DIR": settings["dir"]} if settings.get("dir") else {}

    def run(self, *args: str, stdin: str = "", timeout: float | None = 10) -> Json:
        done = subprocess.run(
            [self.command, *args],
            input=stdin,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            timeout=timeout,
            check=False,
        )
        result: Json = json.loads(done.stdout)
        return result

    def call(self, tool: str, **arguments: object) -> Json:
        return self.run("call", tool, "-", f"--mode={self.mode}", stdin=json.dumps(arguments))

    def cancel(self, arguments: Json) -> Json:
        """Waits until the step has stopped, which the broker bounds."""
        return self.run("call", "work_cancel", "-", f"--mode={self.mode}", stdin=json.dumps(arguments), timeout=None)

    @functools.cached_property
    def catalog(self) -> Json:
        return self.run("tools", "--json")

    def roles(self) -> dict[str, Json]:
        return {role["name"]: role for role in self.catalog["roles"]}

    def open_jobs(self) -> list[str]:
        """Empty while the broker is down."""
        jobs = self.call("work_list").get("jobs", [])
        return [f"{job['job']} ({job['state']})" for job in jobs if job.get("state") in OPEN_STATES]

    def active_entries(self) -> dict[str, Json]:
        entries = self.call("state", action="list").get("states", [])
        names = [entry["name"] for entry in entries if entry.get("active") and not entry.get("stale")]
        found = {name: self.call("state", action="read", name=name).get("data") for name in names}
        return {name: data for name, data in found.items() if data}
