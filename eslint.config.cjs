// Run by .ci/lint-guests, which tells Node.js where tests/toolchains put @eslint/js.
const js = require("@eslint/js");

const readonly = (...names) => Object.fromEntries(names.map((name) => [name, "readonly"]));

module.exports = [
  { ignores: ["**/.semel", "**/target"] },
  js.configs.recommended,
  { files: ["sdk/javascript/*.js"], languageOptions: { globals: readonly("semelSourceLines", "TextDecoder", "TextEncoder") } },
  {
    files: ["host/src/http/page/assets/*.js"],
    languageOptions: {
      globals: readonly(
        "AbortSignal", "Element", "URLSearchParams", "addEventListener", "document", "fetch", "location",
        "performance", "scrollTo", "scrollY", "sessionStorage", "setTimeout",
      ),
    },
  },
];
