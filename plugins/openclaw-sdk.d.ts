// The one function that the plugin takes from OpenClaw, so that checking types does not need OpenClaw installed.
declare module "openclaw/plugin-sdk/tool-plugin" {
  export function defineToolPlugin(plugin: {
    id: string;
    name: string;
    description: string;
    tools(tool: (declaration: { name: string; parameters: object; factory(): object }) => unknown): unknown[];
  }): unknown;
}
