name: writ-hooks
version: 0.1.0
description: Subagent roles, reminders of open writ jobs, and an optional guard on Hermes's own tools.
provides_hooks:
  - pre_llm_call
  - pre_tool_call
  - on_session_finalize
