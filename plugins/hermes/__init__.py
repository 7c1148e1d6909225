"""writ's plugin for Hermes. The `work_*` tools themselves come from `writ mcp`.

Nothing here is a boundary against the agent's own user, as which it runs.
"""

import json
from pathlib import Path
from typing import Any

from .client import Writ
from .hooks import Hooks
from .terminal import Terminal


def register(ctx: Any) -> None:
    file = Path(__file__).with_name("settings.json")
    settings = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    writ, has_terminal = Writ(settings), "terminal" in settings
    hooks = Hooks(writ, guard=bool(settings.get("guard")) and not has_terminal)
    for hook in (hooks.pre_llm_call, hooks.pre_tool_call, hooks.on_session_finalize):
        ctx.register_hook(hook.__name__, hook)
    if hasattr(ctx, "register_middleware"):
        ctx.register_middleware("tool_execution", hooks.cancel_at_once)
    if has_terminal:
        Terminal(writ, settings["terminal"]).register(ctx)
