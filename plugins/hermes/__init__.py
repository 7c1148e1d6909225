"""Hermes hooks for writ: subagent roles, reminders, and an optional guard.

The tools themselves come from `writ mcp`. Nothing here is a boundary: it runs as the agent's own user.
"""

import functools
import json
import os
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MARKER = re.compile(r"\[(?:omh|writ)-role:\s*([^\]]*?)\s*\]")
OPEN_STATES = {"running", "reconciliation_required", "needs_review", "blocked"}
WRIT_PREFIX = "mcp__writ__"
GUARDED_TOOLS = {"terminal", "process", "execute_code", "read_file", "write_file", "patch", "search_files"}
READING_TOOLS = {
    "read_file", "search_files", "session_search", "skill_view", "skills_list", "todo",
    "tool_describe", "tool_search", "vision_analyze", "web_extract", "web_search",
}  # fmt: skip
READING_STEPS = ("file.read", "file.list", "file.search")
READING_ACTIONS = ("read", "check", "list", "cancel_check", "load_role", "lock_check")


class Writ:
    """The executable, as `writ connect hermes` recorded it in settings.json."""

    def __init__(self, settings: Json) -> None:
        self.command: str = settings.get("command", "writ")
        self.mode: str = settings.get("mode", "full")
        self.env = {"WRIT_DIR": settings["dir"]} if settings.get("dir") else {}

    def run(self, *args: str, stdin: str = "") -> Json:
        done = subprocess.run(
            [self.command, *args],
            input=stdin,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            timeout=10,
            check=False,
        )
        result: Json = json.loads(done.stdout)
        return result

    def call(self, tool: str, **arguments: object) -> Json:
        return self.run("call", tool, "-", f"--mode={self.mode}", stdin=json.dumps(arguments))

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


class Hooks:
    def __init__(self, writ: Writ, guard: bool) -> None:
        self.writ = writ
        self.guard = guard
        # Read-only roles of subagents, by task: a session's id can change when it is compressed.
        self.held: dict[str, str] = {}

    def pre_llm_call(
        self,
        platform: str = "",
        task_id: str = "",
        user_message: object = "",
        is_first_turn: bool = False,
        **_: object,
    ) -> Json | None:
        if platform != "subagent":
            lines = self.reminders(is_first_turn)
        elif is_first_turn:
            lines = self.take_roles(task_id, str(user_message))
        else:
            lines = []
        return {"context": "\n\n".join(lines)} if lines else None

    def take_roles(self, task_id: str, goal: str) -> list[str]:
        prompts = []
        for name in dict.fromkeys(MARKER.findall(goal)):
            if role := self.writ.roles().get(name):
                prompts.append(role["prompt"])
                if role["read_only"]:
                    self.held[task_id] = name
        return prompts

    def reminders(self, is_first_turn: bool) -> list[str]:
        lines = []
        if jobs := self.writ.open_jobs():
            lines.append(f"Open writ attempts: {', '.join(jobs)}. Call work_status before you act on one.")
        entries = self.writ.active_entries() if is_first_turn else {}
        if names := [name for name, data in entries.items() if data.get("interrupted")]:
            lines.append(f"An earlier conversation left these `state` entries unfinished: {json.dumps(names)}.")
        return lines

    def pre_tool_call(
        self, tool_name: str = "", args: Json | None = None, task_id: str = "", **_: object
    ) -> Json | None:
        try:
            objection = self.objection(tool_name, args or {}, task_id)
        except Exception as error:  # noqa: BLE001 - Hermes lets a call through when its hook raises.
            objection = f"writ's plugin could not judge this call ({error}). Run `writ connect hermes` again."
        return {"action": "block", "message": objection} if objection else None

    def objection(self, tool: str, args: Json, task_id: str) -> str | None:
        if (role := self.held.get(task_id)) and not self.changes_nothing(tool, args):
            return f"The {role} role may change nothing, so it cannot make this call. Report what you found."
        if tool == "delegate_task":
            # Every argument is searched, because models send `tasks` as a list or as a string.
            for name in MARKER.findall(json.dumps(args)):
                if name not in self.writ.roles():
                    return (
                        f"There is no role `{name}`, so nothing was started. There are: {', '.join(self.writ.roles())}."
                    )
        if self.guard and tool in GUARDED_TOOLS and (jobs := self.writ.open_jobs()):
            return (
                f"{tool} is off while a writ job is open: {', '.join(jobs)}. Use work_step, or end it with work_finish."
            )
        return None

    def changes_nothing(self, tool: str, args: Json) -> bool:
        if not tool.startswith(WRIT_PREFIX):
            return tool in READING_TOOLS
        match tool.removeprefix(WRIT_PREFIX):
            case "work_verify" | "omh_gather_evidence":
                return True
            case "work_step":
                return args.get("step") in READING_STEPS
            case "state" | "omh_state":
                return args.get("action") in READING_ACTIONS
            case name:
                return any(listed["name"] == name and listed["read_only"] for listed in self.writ.catalog["tools"])

    def on_session_finalize(self, **_: object) -> None:
        """Fires when the conversation really ends; `on_session_end` fires after every turn."""
        mark = {"interrupted": True, "interrupted_at": datetime.now(UTC).isoformat(timespec="seconds")}
        for name, data in self.writ.active_entries().items():
            if not data.get("interrupted"):
                self.writ.call("state", action="write", name=name, data=data | mark)


def register(ctx: Any) -> None:
    file = Path(__file__).with_name("settings.json")
    settings = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    hooks = Hooks(Writ(settings), guard=bool(settings.get("guard")))
    for hook in (hooks.pre_llm_call, hooks.pre_tool_call, hooks.on_session_finalize):
        ctx.register_hook(hook.__name__, hook)
