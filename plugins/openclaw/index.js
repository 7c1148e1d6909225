// writ's tools, as OpenClaw's own.

import { defineToolPlugin } from "openclaw/plugin-sdk/tool-plugin";
import { registerTerminal } from "./terminal.js";
import { call, catalog, content, terminal } from "./writ.js";

/** @param {import("./writ.js").Tool} tool */
function declare({ name, description, schema }) {
  // A plugin's hook on the prompt does not run under `openclaw agent exec`, so the model learns of its draft here.
  const briefing = terminal && name === "work_finish" ? ` ${terminal.briefing}` : "";
  const about = { name, label: `writ ${name}`, description: description + briefing, parameters: schema };
  /**
   * @param {string} callId
   * @param {unknown} params
   * @param {AbortSignal} [signal]
   */
  async function execute(callId, params, signal) {
    const result = await call(name, callId, params, signal);
    // OpenClaw judges a call by `details.status`. A contract has a `status` too, so the result is nested.
    return { content: content(result), details: { status: result.ok ? "ok" : "error", result } };
  }
  // Only a factory's tool is given the call's id. A job runs one step at a time, hence sequential.
  return { ...about, factory: () => ({ ...about, executionMode: "sequential", execute }) };
}

const plugin = defineToolPlugin({
  id: "writ",
  name: "writ",
  description: "Do jobs that an operator has granted: sandboxed steps, receipts and a proven finish.",
  // The list must equal the manifest's in every mode. The broker refuses what the mode does not allow.
  tools: (tool) => catalog("full").map((listed) => tool(declare(listed))),
});

const registerTools = plugin.register;
plugin.register = (api) => {
  registerTools(api);
  if (terminal) registerTerminal(terminal);
};

export default plugin;
