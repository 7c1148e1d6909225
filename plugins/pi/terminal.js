// Pi's own bash and file tools, run in the job's shell. `writ connect pi --terminal` adds this extension.

import * as host from "@earendil-works/pi-coding-agent";
import { readFile } from "node:fs/promises";
import path from "node:path";
import { Commands, stream } from "./shell.js";
import { quote, terminal } from "./writ.js";

/** In another major version, a tool might ignore its `operations` and work on the host. */
const KNOWN_VERSION = /^1\./;
const UNKNOWN_VERSION =
  `writ's terminal works in Pi 1, but not in Pi ${host.VERSION}. So bash and the file tools do not work. ` +
  "Use work_step with the step `shell`, or ask the owner to update writ.";
/** @type {Record<string, string>} */
const IMAGES = { ".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp" };
const TOOLS = ["bash", "read", "write", "edit", "find", "ls", "grep"];
/** Pi looks a file up on the host before it changes it, and fails where the agent's user may not look. */
const STAND_IN = "/.writ-shell";
/** Node's globs skip a name that begins with a dot, so this is put before such names. */
const BEFORE_DOT = "\ue000";
const MAX_MATCHES = 100;
const MAX_LINE = 500;

/** @param {host.ExtensionAPI} pi */
export default function registerTerminal(pi) {
  if (!terminal) throw new Error("No job is named for writ's terminal. Run `writ connect pi --terminal JOB`.");
  const { workspace, briefing } = terminal;
  const isKnown = KNOWN_VERSION.test(host.VERSION);
  /** @type {Set<string>} The files on the host that Pi tells the model to read: skills, and long output. */
  const hostFiles = new Set();
  pi.on("before_agent_start", ({ systemPromptOptions: prompt }) => {
    prompt.cwd = workspace;
    prompt.sections.writ = isKnown ? briefing : UNKNOWN_VERSION;
    for (const skill of prompt.skills) hostFiles.add(skill.filePath);
  });
  if (!isKnown) {
    // These take the places of the built-in ones, which an option or a project's settings could turn on.
    const refuse = () => Promise.reject(new Error(UNKNOWN_VERSION));
    const parameters = { type: "object", properties: {} };
    for (const name of TOOLS) pi.registerTool({ name, label: name, description: UNKNOWN_VERSION, parameters, execute: refuse });
    return;
  }

  /** @type {host.BashOperations} */
  const bash = {
    exec: async (command, _cwd, { onData, signal, timeout }) => ({
      exitCode: await stream(command, { onOutput: onData, onError: onData, signal, timeout }),
    }),
  };
  pi.on("user_bash", () => ({ operations: bash }));
  /** @type {((shell: Commands) => host.Tool)[]} */
  const tools = [
    () => host.createBashTool(workspace, { operations: bash }),
    (shell) => host.createReadTool(workspace, { operations: reading(shell, hostFiles) }),
    (shell) => withStandIn(host.createWriteTool(workspace, { operations: writing(shell) }), workspace),
    (shell) => withStandIn(host.createEditTool(workspace, { operations: writing(shell) }), workspace),
    (shell) => host.createFindTool(workspace, { operations: finding(shell) }),
    (shell) => host.createLsTool(workspace, { operations: listing(shell) }),
    // Pi's own would start ripgrep on the host, whatever its operations.
    (shell) => ({ ...host.createGrepTool(workspace), execute: (_id, params) => grep(shell, workspace, params) }),
  ];
  for (const create of tools) register(pi, create, hostFiles);
}

/**
 * Gives the tool a path that is nowhere on the host, and keeps that from the model.
 * @param {host.Tool} tool
 * @param {string} workspace
 * @returns {host.Tool}
 */
function withStandIn(tool, workspace) {
  return {
    ...tool,
    async execute(callId, params, signal) {
      const file = STAND_IN + path.resolve(workspace, (params.path ?? "").replace(/^@/, ""));
      const asAsked = (/** @type {string} */ words) => words.replaceAll(file, () => params.path ?? "");
      try {
        const result = await tool.execute(callId, { ...params, path: file }, signal);
        return { ...result, content: result.content.map((part) => text(asAsked(part.text))) };
      } catch (cause) {
        throw new Error(asAsked(cause instanceof Error ? cause.message : String(cause)), { cause });
      }
    },
  };
}

/**
 * A call gets no context from Pi, whose directory would take the workspace's place.
 * @param {host.ExtensionAPI} pi
 * @param {(shell: Commands) => host.Tool} create
 * @param {Set<string>} hostFiles
 */
function register(pi, create, hostFiles) {
  /** @type {host.Tool["execute"]} */
  async function execute(callId, params, signal, onUpdate) {
    const shell = new Commands(signal);
    try {
      const result = await create(shell).execute(callId, params, signal, onUpdate);
      if (result.details?.fullOutputPath) hostFiles.add(result.details.fullOutputPath);
      return { ...result, content: [...result.content, ...shell.notices.map(text)] };
    } catch (cause) {
      throw shell.refusal ? new Error(shell.refusal, { cause }) : cause;
    }
  }
  pi.registerTool({ ...create(new Commands()), execute });
}

/** @param {string} words */
function text(words) {
  return { type: "text", text: words };
}

/**
 * @param {Commands} shell
 * @param {Set<string>} hostFiles
 * @returns {host.Operations}
 */
function reading(shell, hostFiles) {
  return {
    // Reading says as well whether a file is there.
    access: async () => {},
    readFile: (file) => (hostFiles.has(file) ? readFile(file) : shell.run(`cat -- ${quote(file)}`)),
    async detectImageMimeType(file) {
      const kind = IMAGES[path.extname(file).toLowerCase()];
      return kind && `image/${kind}`;
    },
  };
}

/**
 * @param {Commands} shell
 * @returns {host.Operations}
 */
function writing(shell) {
  const real = (/** @type {string} */ file) => quote(file.slice(STAND_IN.length) || "/");
  return {
    access: async () => {},
    readFile: (file) => shell.run(`cat -- ${real(file)}`),
    mkdir: (directory) => shell.run(`mkdir -p -- ${real(directory)}`),
    writeFile: (file, content) => shell.run(`cat >${real(file)}`, content),
  };
}

/**
 * @param {Commands} shell
 * @param {string} file
 */
async function exists(shell, file) {
  return (await shell.run(`if [ -e ${quote(file)} ]; then echo yes; fi`)).length > 0;
}

/**
 * @param {Commands} shell
 * @returns {host.Operations}
 */
function listing(shell) {
  /** @type {Map<string, boolean>} Pi asks about each entry, and one command has answered for all. */
  const isDirectory = new Map();
  return {
    exists: (file) => exists(shell, file),
    async stat(file) {
      if (!isDirectory.has(file)) {
        const found = await shell.run(`find -H ${quote(file)} -maxdepth 1 -printf '%Y%p\\0'`);
        for (const entry of names(found)) isDirectory.set(path.resolve(entry.slice(1)), entry.startsWith("d"));
      }
      return { isDirectory: () => isDirectory.get(path.resolve(file)) ?? false };
    },
    readdir: (directory) =>
      [...isDirectory.keys()].filter((file) => file !== path.resolve(directory)).map((file) => path.basename(file)),
  };
}

/**
 * @param {Commands} shell
 * @returns {host.Operations}
 */
function finding(shell) {
  return {
    exists: (file) => exists(shell, file),
    async glob(pattern, directory, { limit }) {
      const found = await files(shell, directory, pattern);
      return found.slice(0, limit).map((file) => path.resolve(directory, file));
    },
  };
}

/** @param {Buffer} output Names, each ended by a zero byte. */
function names(output) {
  return output.toString().split("\0").slice(0, -1);
}

/**
 * The files below a directory that git does not ignore, or all if it ignores the directory itself.
 * A glob with no slash matches a name at any depth.
 * @param {Commands} shell
 * @param {string} directory
 * @param {string} [glob]
 */
async function files(shell, directory, glob) {
  const byGit = "{ ! git check-ignore -q . && git ls-files -z --cached --others --exclude-standard; } 2>/dev/null";
  const byFind = "find . -name .git -prune -o -name node_modules -prune -o ! -type d -printf '%P\\0'";
  const all = names(await shell.run(`cd -- ${quote(directory)} && { ${byGit} || ${byFind}; }`));
  if (!glob) return all.sort();
  const undotted = (/** @type {string} */ name) => name.replace(/^\.\//, "").replace(/(^|\/)\./g, `$1${BEFORE_DOT}.`);
  const matches = (/** @type {string} */ file) =>
    path.matchesGlob(undotted(glob.includes("/") ? file : path.basename(file)), undotted(glob));
  return all.filter(matches).sort();
}

/**
 * @param {Commands} shell
 * @param {string} workspace
 * @param {host.GrepParameters} params
 */
async function grep(shell, workspace, { pattern, path: where = ".", glob, ignoreCase, literal, context, limit }) {
  const target = path.resolve(workspace, where);
  const kind = (await shell.run(`stat --dereference --format=%F -- ${quote(target)}`)).toString().trim();
  const directory = kind === "directory" ? target : path.dirname(target);
  const searched = kind === "directory" ? await files(shell, target, glob) : [path.basename(target)];

  const most = Math.max(1, Math.floor(limit ?? MAX_MATCHES));
  const around = Math.max(0, Math.floor(context ?? 0));
  const flags = `-HInsd skip ${literal ? "-F" : "-P"}${ignoreCase ? " -i" : ""}${around ? ` -C ${around}` : ""}`;
  const mostLines = most * (around ? 2 * around + 2 : 1);
  const search = `xargs -0r grep ${flags} -e ${quote(pattern)} -- | cut -c -${MAX_LINE} | head -n ${mostLines + 1}`;
  const found = await shell.run(`cd -- ${quote(directory)} && ${search}`, searched.map((file) => `${file}\0`).join(""));

  const lines = found.toString().split("\n").slice(0, -1);
  const more = lines.length > mostLines ? `\n\n[${most} matches limit reached. Raise limit, or narrow the search.]` : "";
  return { content: [text(lines.length > 0 ? lines.slice(0, mostLines).join("\n") + more : "No matches found")] };
}
