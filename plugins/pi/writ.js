// Lists and calls writ's tools through its executable. `writ connect` gives the OpenClaw plugin a copy.

import { execFileSync, spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";

/**
 * @typedef {{ name: string, description: string, schema: object }} Tool
 * @typedef {{ job: string, workspace: string, briefing: string }} Terminal
 * @typedef {{ ok: boolean } & Record<string, unknown>} Result
 */

const file = new URL("settings.json", import.meta.url);
/** @type {{ command?: string, dir?: string, mode?: string, terminal?: Terminal }} Written by `writ connect`. */
const settings = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
const { command = "writ", dir, mode = "full" } = settings;
const env = dir ? { ...process.env, WRIT_DIR: dir } : process.env;

/** Set when the host's own terminal and file tools run in a job's shell. */
export const { terminal } = settings;

/**
 * How to run a line in that shell.
 * @param {string} line
 */
export function shellCommand(line) {
  return { argv: [command, "sh", "-c", line, "--", terminal?.job ?? ""], env };
}

/**
 * One word for bash.
 * @param {string} word
 */
export function quote(word) {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * Needs no broker, and starts nothing.
 * @param {string} [forMode]
 * @returns {Tool[]}
 */
export function catalog(forMode = mode) {
  try {
    return JSON.parse(execFileSync(command, ["tools", "--json", `--mode=${forMode}`], { encoding: "utf8" })).tools;
  } catch (cause) {
    throw new Error(`writ's tools cannot be listed (${cause}). Put writ on PATH, or run \`writ connect\`.`, { cause });
  }
}

/**
 * Never rejects, because hosts keep only the message of an error.
 * @param {string} tool
 * @param {string} callId The host's id for the call; it goes into the receipt.
 * @param {unknown} params
 * @param {AbortSignal} [signal] Stops the step or check that the call started.
 * @returns {Promise<Result>}
 */
export function call(tool, callId, params, signal) {
  return new Promise((resolve) => {
    if (signal?.aborted) {
      resolve({ ok: false, code: "cancelled", message: "Aborted before it was sent.", ran: false });
      return;
    }
    const child = spawn(command, ["call", tool, "-", `--call-id=${callId}`, `--mode=${mode}`], {
      env,
      // In the host's process group, Ctrl-C would reach it twice and end it before it had cancelled.
      detached: true,
    });
    const abort = () => child.kill("SIGINT");
    signal?.addEventListener("abort", abort, { once: true });
    let output = "";
    let errors = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
    // When writ stops reading early, its result says why.
    child.stdin.on("error", () => {}).end(JSON.stringify(params ?? {}));
    child.on("error", (error) => resolve(unavailable(`writ could not be started: ${error.message}.`, false)));
    child.on("close", (status, killedBy) => {
      signal?.removeEventListener("abort", abort);
      try {
        resolve(JSON.parse(output));
      } catch {
        resolve(unavailable(`writ ended with ${killedBy ?? status} and no result. ${errors}`.trim(), "unknown"));
      }
    });
  });
}

/**
 * @param {string} message
 * @param {false | "unknown"} ran
 * @returns {Result}
 */
function unavailable(message, ran) {
  return { ok: false, code: "broker_unavailable", message, ran, next: "Call work_status, or tell the operator." };
}

/**
 * What the model reads. It sees nothing else, so an unknown outcome's receipt goes here too.
 * @param {Result} result
 * @returns {{ type: "text", text: string }[]}
 */
export function content(result) {
  const unknown = result.outcome === "unknown" || result.ran === "unknown";
  const warning = unknown ? "The outcome is unknown: verify before retrying. Receipt: " : "";
  return [{ type: "text", text: warning + JSON.stringify(result) }];
}
