const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target"] },
  js.configs.recommended,
  { ignores: ["web/**"], languageOptions: { globals: globals.node } },
  { files: ["web/**/*.js"], languageOptions: { globals: globals.browser } },
];
