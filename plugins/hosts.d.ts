// What the plugins take from their hosts, so that checking types needs neither host installed.

declare module "openclaw/plugin-sdk/tool-plugin" {
  export function defineToolPlugin(plugin: {
    id: string;
    name: string;
    description: string;
    tools(tool: (declaration: { name: string; parameters: object; factory(): object }) => unknown): unknown[];
  }): { register(api: object): void };
}

declare module "openclaw/plugin-sdk/sandbox" {
  export interface Exec {
    command: string;
    workdir?: string;
    env: Record<string, string>;
  }
  export interface Bridge {
    resolvePath(request: object): { containerPath: string };
    readFile(request: object): Promise<Buffer>;
    stat(request: object): Promise<object | null>;
  }
  interface Backend {
    createFsBridge(context: { sandbox: object }): Bridge;
    env: object;
    validateWorkdir(workdir: string): Promise<string>;
    buildExecSpec(exec: Exec): Promise<{ argv: string[]; env: object; stdinMode: string }>;
  }
  export function registerSandboxBackend(
    id: string,
    registration: { resolveWorkdir(): string; factory(params: { skillsWorkspaceDir: string }): Promise<Backend> },
  ): void;
  export function createRemoteShellSandboxBackend(params: object, options: object): Promise<Backend>;
  export function createRemoteShellSandboxSession(options: {
    buildCommand(request: { remoteCommand: string }): { argv: string[]; env: object };
  }): object;
}

declare module "@earendil-works/pi-coding-agent" {
  export const VERSION: string;
  export interface ExtensionAPI {
    registerTool(tool: object): void;
    on(event: "user_bash", handler: () => { operations: BashOperations }): void;
    on(event: "before_agent_start", handler: (event: { systemPromptOptions: PromptOptions }) => void): void;
  }
  interface PromptOptions {
    cwd: string;
    sections: Record<string, string>;
    skills: { filePath: string }[];
  }
  export interface GrepParameters {
    pattern: string;
    path?: string;
    glob?: string;
    ignoreCase?: boolean;
    literal?: boolean;
    context?: number;
    limit?: number;
  }
  interface Result {
    content: { text: string }[];
    details?: { fullOutputPath?: string };
  }
  export interface Tool {
    // Of the other tools' parameters, only `path` is looked at.
    execute(id: string, params: GrepParameters, signal?: AbortSignal, onUpdate?: unknown): Promise<Result>;
  }
  export interface BashOperations {
    exec(
      command: string,
      cwd: string,
      options: { onData(data: Buffer): void; signal?: AbortSignal; timeout?: number },
    ): Promise<{ exitCode: number | null }>;
  }
  /** Those of all the file tools. */
  export interface Operations {
    access?(file: string): Promise<void>;
    readFile?(file: string): Promise<Buffer>;
    detectImageMimeType?(file: string): Promise<string | undefined>;
    mkdir?(directory: string): Promise<unknown>;
    writeFile?(file: string, content: string): Promise<unknown>;
    exists?(file: string): Promise<boolean>;
    stat?(file: string): Promise<{ isDirectory(): boolean }>;
    readdir?(directory: string): string[];
    glob?(pattern: string, directory: string, options: { limit: number }): Promise<string[]>;
  }
  type CreateFileTool = (cwd: string, options: { operations: Operations }) => Tool;
  export const createReadTool: CreateFileTool;
  export const createWriteTool: CreateFileTool;
  export const createEditTool: CreateFileTool;
  export const createFindTool: CreateFileTool;
  export const createLsTool: CreateFileTool;
  export function createBashTool(cwd: string, options: { operations: BashOperations }): Tool;
  export function createGrepTool(cwd: string): Tool;
}
