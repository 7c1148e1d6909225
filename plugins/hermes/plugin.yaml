name: writ-hooks
version: 0.1.0
description: A terminal backend in a writ job's shell, subagent roles, reminders of open jobs, and an optional guard.
provides_hooks:
  - pre_llm_call
  - pre_tool_call
  - on_session_finalize
  - transform_tool_result
