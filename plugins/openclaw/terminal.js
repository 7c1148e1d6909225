// An OpenClaw sandbox backend: `exec` and the file tools run in the job's shell.

import { readFile, stat } from "node:fs/promises";
import { devNull } from "node:os";
import path from "node:path";
import {
  createRemoteShellSandboxBackend,
  createRemoteShellSandboxSession,
  registerSandboxBackend,
} from "openclaw/plugin-sdk/sandbox";
import { quote, shellCommand } from "./writ.js";

const BACKEND = "writ";
/** OpenClaw sets these for a container. The job has its own. */
const KEPT_VARIABLES = ["HOME", "PATH"];

/** @param {import("./writ.js").Terminal} terminal */
export function registerTerminal({ job, workspace }) {
  const options = {
    backendId: BACKEND,
    configLabel: job,
    configLabelKind: "Job",
    // The draft is there already, so OpenClaw uploads nothing.
    preprovisionedWorkdir: { runtimeId: `writ-${job}`, remoteWorkspaceDir: workspace },
    createSession: async () =>
      createRemoteShellSandboxSession({ buildCommand: ({ remoteCommand }) => shellCommand(remoteCommand) }),
  };
  registerSandboxBackend(BACKEND, {
    resolveWorkdir: () => workspace,
    async factory(params) {
      const backend = await createRemoteShellSandboxBackend(params, options);
      return {
        ...backend,
        // The variables that the owner set for a container may be secrets, and a receipt holds the whole line.
        env: {},
        // OpenClaw's own would take a refusal for a missing directory. The command's `cd` finds that out.
        validateWorkdir: async (workdir) => workdir,
        // OpenClaw's own would stage a script, and a receipt would show only that script's name.
        buildExecSpec: async (exec) => ({ ...shellCommand(line(exec, workspace)), stdinMode: "pipe-open" }),
        createFsBridge({ sandbox }) {
          // A bridge that knew of the skills' folder would look for it in the draft, and fail.
          const bridge = backend.createFsBridge({ sandbox: { ...sandbox, skillsWorkspaceDir: devNull } });
          return withSkills(bridge, workspace, params.skillsWorkspaceDir);
        },
      };
    },
  });
}

/**
 * OpenClaw tells the model that its skills are in the workspace, but they are no part of the draft.
 * So they are read from the copies that OpenClaw has made of them.
 * @param {import("openclaw/plugin-sdk/sandbox").Bridge} bridge
 * @param {string} workspace
 * @param {string} copies
 */
function withSkills(bridge, workspace, copies) {
  const shown = path.join(workspace, ".openclaw/sandbox-skills/");
  const inDraft = { readFile: bridge.readFile.bind(bridge), stat: bridge.stat.bind(bridge) };
  /** @param {object} request */
  function copyOf(request) {
    const file = bridge.resolvePath(request).containerPath;
    return file.startsWith(shown) ? path.join(copies, file.slice(shown.length)) : undefined;
  }
  bridge.readFile = async (request) => {
    const copy = copyOf(request);
    return copy ? readFile(copy) : inDraft.readFile(request);
  };
  bridge.stat = async (request) => {
    const copy = copyOf(request);
    if (!copy) return inDraft.stat(request);
    const status = await stat(copy);
    return { type: status.isFile() ? "file" : "directory", size: status.size, mtimeMs: status.mtimeMs };
  };
  return bridge;
}

/**
 * The command comes first, since that is what `writ status` shows of a line.
 * @param {import("openclaw/plugin-sdk/sandbox").Exec} exec
 * @param {string} workspace
 */
function line({ command, workdir, env }, workspace) {
  const variables = Object.entries(env).filter(([name]) => !KEPT_VARIABLES.includes(name));
  const exports = variables.map(([name, value]) => `export ${quote(`${name}=${value}`)}; `).join("");
  return `_run=${quote(command)}\n${exports}cd -- ${quote(workdir ?? workspace)} && eval "$_run"`;
}
