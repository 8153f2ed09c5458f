// Run by .ci/lint-guests, which tells Node.js where tests/toolchains put @eslint/js.
const js = require("@eslint/js");

module.exports = [
  { ignores: ["**/.semel", "**/target"] },
  js.configs.recommended,
  { files: ["sdk/javascript/main.js"], languageOptions: { globals: { semelSourceLines: "readonly", TextDecoder: "readonly" } } },
];
