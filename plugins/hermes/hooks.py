"""Subagent roles, reminders, and an optional guard."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime

from .client import Json, Writ

MARKER = re.compile(r"\[(?:omh|writ)-role:\s*([^\]]*?)\s*\]")
WRIT_PREFIX = "mcp__writ__"
# Since 0.19.0, `process` has become `process_manage`, and `todo` has become `todo_list`.
TERMINAL_TOOLS = {
    "terminal", "process", "process_manage", "execute_code", "read_file", "write_file", "patch", "search_files",
}  # fmt: skip
READING_TOOLS = {
    "read_file", "search_files", "session_search", "skill_view", "skills_list", "todo", "todo_list",
    "tool_describe", "tool_search", "vision_analyze", "web_extract", "web_search",
}  # fmt: skip
READING_STEPS = ("file.read", "file.list", "file.search")
READING_ACTIONS = ("read", "check", "list", "cancel_check", "load_role", "lock_check")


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
        if self.guard and tool in TERMINAL_TOOLS and (jobs := self.writ.open_jobs()):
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

    def cancel_at_once(self, tool_name: str, args: Json, next_call: Callable[[], object], **_: object) -> object:
        """Hermes sends an MCP server one call at a time, so `work_cancel` would wait behind the step that it is for."""
        if tool_name != WRIT_PREFIX + "work_cancel":
            return next_call()
        return json.dumps({"result": json.dumps(self.writ.cancel(args))})
