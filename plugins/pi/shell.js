// Runs a line in the job's shell, through `writ sh`.

import { spawn } from "node:child_process";
import { shellCommand } from "./writ.js";

/** The exit status of `writ sh` when it refused a command, or ended it. */
const REFUSED = 125;

/**
 * Rejects with the messages that Pi's bash tool expects for an abort and a timeout.
 * @param {string} line
 * @param {{
 *   onOutput(data: Buffer): void, onError(data: Buffer): void,
 *   input?: string, signal?: AbortSignal, timeout?: number,
 * }} options `timeout` is in seconds.
 * @returns {Promise<number | null>} The exit status.
 */
export function stream(line, { onOutput, onError, input, signal, timeout }) {
  return new Promise((resolve, reject) => {
    const { argv, env } = shellCommand(line);
    const child = spawn(argv[0], argv.slice(1), { env, signal, timeout: timeout && Math.ceil(timeout * 1000) });
    child.stdout.on("data", onOutput);
    child.stderr.on("data", onError);
    // A command need not read its input.
    child.stdin.on("error", () => {}).end(input);
    child.on("error", (error) => {
      const advice = "Ask the owner to run `writ doctor`.";
      reject(new Error(signal?.aborted ? "aborted" : `writ could not be started: ${error.message}. ${advice}`));
    });
    child.on("close", (status) => (child.killed ? reject(new Error(`timeout:${timeout}`)) : resolve(status)));
  });
}

/** The commands of one call of a file tool. */
export class Commands {
  /** @type {string[]} What writ said beside their output, such as what will not land. */
  notices = [];
  /** @type {string | undefined} Why writ refused one. Pi's tools would take that for a missing file. */
  refusal;

  /** @param {AbortSignal} [signal] */
  constructor(signal) {
    this.signal = signal;
  }

  /**
   * @param {string} line
   * @param {string} [input]
   * @returns {Promise<Buffer>} Its output. It rejects unless the line succeeds.
   */
  async run(line, input) {
    /** @type {Buffer[]} */
    const output = [];
    /** @type {Buffer[]} */
    const errors = [];
    const options = { onOutput: output.push.bind(output), onError: errors.push.bind(errors) };
    const status = await stream(line, { ...options, input, signal: this.signal });
    const said = Buffer.concat(errors).toString().trim();
    if (status === REFUSED) this.refusal = said;
    if (status !== 0) throw new Error(said || `The command ended with status ${status}.`);
    if (said) this.notices.push(said);
    return Buffer.concat(output);
  }
}
