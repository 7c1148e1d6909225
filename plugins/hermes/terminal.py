"""Makes `writ` one of Hermes's terminal backends.

Hermes offers no terminal or file tool for a backend that it does not know. So where this fails, or is not loaded,
nothing runs on the host instead.
"""

import importlib
import json
import logging
import os
from collections import deque
from collections.abc import Callable
from typing import Any

from .client import Json, Writ
from .hooks import TERMINAL_TOOLS

BACKEND = "writ"
# The last version without an interface for backends. It no longer changes, so its own functions can be replaced.
OLDER_VERSION = "0.19.0"
UNKNOWN_VERSION = (
    f"writ's terminal works in Hermes {OLDER_VERSION}, and in 0.21 and later, but not in this version. So you have no "
    "terminal or file tools. Use work_step with the step `shell`, or ask the owner to update Hermes."
)
OTHER_BACKEND = (
    "Hermes is connected to writ's terminal, but is now set to another backend, so nothing ran. "
    "Ask the owner to run `writ connect hermes` again, or else `writ disconnect hermes`."
)
MAX_NOTICES = 20


class Terminal:
    def __init__(self, writ: Writ, settings: Json) -> None:
        self.writ = writ
        self.job: str = settings["job"]
        self.workspace: str = settings["workspace"]
        self.briefing: str = settings["briefing"]
        self.is_installed = False
        # What writ said about commands whose output the model does not read. The next tool result carries it.
        self.notices: deque[str] = deque(maxlen=MAX_NOTICES)

    def register(self, ctx: Any) -> None:
        for hook in (self.pre_llm_call, self.pre_tool_call, self.transform_tool_result):
            ctx.register_hook(hook.__name__, hook)
        # `hermes cron run` does not read `terminal.cwd`, and would start in /root.
        os.environ.setdefault("TERMINAL_CWD", self.workspace)
        if hasattr(ctx, "register_terminal_environment_provider"):
            ctx.register_terminal_environment_provider(self.provider())
            # This guard compares what was read with the host's file, and so would refuse every overwrite in a draft.
            os.environ["HERMES_DISABLE_FILE_STATE_GUARD"] = "1"
        elif importlib.import_module("hermes_cli").__version__ == OLDER_VERSION:
            self.install_in_older_version()
        else:
            logging.getLogger(__name__).error(UNKNOWN_VERSION)
            return
        keep_paths_off_the_host()
        ctx.register_middleware("tool_execution", read_from_the_sessions_directory)
        self.is_installed = True

    def environment(self, cwd: str, timeout: int) -> object:
        from .environment import ShellEnvironment

        return ShellEnvironment(self.writ, self.job, self.workspace, self.notices, cwd=cwd, timeout=timeout)

    def provider(self) -> object:
        from agent.terminal_env_provider import TerminalEnvironmentProvider

        environment = self.environment

        class Provider(TerminalEnvironmentProvider):
            name = BACKEND
            # The shell sees the workspace at its real path. Hermes would probe a remote backend at the start of each
            # conversation, and that would start an attempt.
            is_container = False
            is_remote = False

            def is_available(self) -> bool:
                """Also with no grant or no broker, so that the model gets the refusal, which says what to do."""
                return True

            def create_environment(self, *, cwd: str, timeout: int, **_: object) -> object:
                return environment(cwd, timeout)

        return Provider()

    def install_in_older_version(self) -> None:
        from tools import file_tools, read_extract, registry, terminal_tool

        create, check = terminal_tool._create_environment, terminal_tool.check_terminal_requirements
        read, is_document = file_tools.read_file_tool, read_extract.is_extractable_document

        def create_environment(env_type: str, image: str, cwd: str, timeout: int, **options: object) -> object:
            if env_type == BACKEND:
                return self.environment(cwd, timeout)
            return create(env_type, image, cwd, timeout, **options)

        def read_file(*arguments: object, **options: object) -> object:
            # Hermes answers "unchanged" while the host's file keeps its time, whatever became of the draft's.
            file_tools.reset_file_dedup()
            return read(*arguments, **options)

        terminal_tool._create_environment = create_environment
        terminal_tool.check_terminal_requirements = lambda: is_chosen() or check()
        registry.registry.get_entry("terminal").check_fn = terminal_tool.check_terminal_requirements
        registry.invalidate_check_fn_cache()
        file_tools.read_file_tool = read_file
        # This version would read a notebook or an office document from the host.
        read_extract.is_extractable_document = lambda path: not is_chosen() and is_document(path)

    def pre_llm_call(self, is_first_turn: bool = False, **_: object) -> Json | None:
        if not is_first_turn:
            return None
        return {"context": self.briefing if self.is_installed else UNKNOWN_VERSION}

    def pre_tool_call(self, tool_name: str = "", **_: object) -> Json | None:
        if tool_name not in TERMINAL_TOOLS:
            return None
        if not self.is_installed:
            return {"action": "block", "message": UNKNOWN_VERSION}
        return None if is_chosen() else {"action": "block", "message": OTHER_BACKEND}

    def transform_tool_result(self, tool_name: str = "", result: str = "", **_: object) -> str | None:
        if tool_name not in TERMINAL_TOOLS or not self.notices:
            return None
        fields = json.loads(result)
        notices = dict.fromkeys(self.notices.popleft() for _ in range(len(self.notices)))
        new = [notice for notice in notices if notice not in str(fields.get("error"))]
        return json.dumps(fields | {"writ": "\n".join(new)}, ensure_ascii=False) if new else None


def keep_paths_off_the_host() -> None:
    """Hermes would follow the host's links on the way to a file, which need not be the draft's."""
    resolve = importlib.import_module("tools.file_tools")._resolve_path_for_task
    module: Any = importlib.import_module(resolve.__module__)
    is_contained = module._uses_container_paths
    module._uses_container_paths = lambda *arguments, **options: is_chosen() or is_contained(*arguments, **options)


def read_from_the_sessions_directory(
    tool_name: str, args: Json, next_call: Callable[[Json], object], task_id: str = "", **_: object
) -> object:
    """Hermes writes relative to the session's directory, but would read relative to that of anyone's last command."""
    if tool_name == "read_file":
        resolve = importlib.import_module("tools.file_tools")._resolve_path_for_task
        args = args | {"path": str(resolve(args["path"], task_id or "default"))}
    return next_call(args)


def is_chosen() -> bool:
    """Whether Hermes is set to this backend. In doubt it is not, since Hermes lets a call pass when its hook raises."""
    try:
        return bool(importlib.import_module("tools.terminal_tool")._get_env_config()["env_type"] == BACKEND)
    except Exception:  # noqa: BLE001
        return False
