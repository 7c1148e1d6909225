// writ's tools, as Pi's own.

import { call, catalog, content } from "./writ.js";

/** @param {{ registerTool(tool: object): void }} pi */
export default function register(pi) {
  for (const { name, description, schema } of catalog()) {
    pi.registerTool({
      name,
      label: `writ ${name}`,
      description,
      parameters: schema,
      // A job runs one step at a time, and refuses a second as busy.
      executionMode: "sequential",
      /**
       * @param {string} callId
       * @param {unknown} params
       * @param {AbortSignal} [signal]
       */
      async execute(callId, params, signal) {
        const result = await call(name, callId, params, signal);
        return { content: content(result), details: result, isError: !result.ok };
      },
    });
  }
}
