// How jco bundles a project: Rolldown's configuration.

import { existsSync, writeSync } from "node:fs";
import { SourceMap } from "node:module";
import { relative, resolve } from "node:path";
import { exit } from "node:process";

const sdk = import.meta.dirname;
const project = resolve(sdk, "../../..");
const typescript = resolve(project, "handler.ts");

// The engine reads no source maps, so the bundle carries its own table of the project's lines.
const sourceLines = {
  name: "semel-source-lines",
  generateBundle(_options, bundle) {
    const chunk = Object.values(bundle).find((file) => file.type === "chunk");
    const map = new SourceMap(JSON.parse(chunk.map.toString()));
    const lines = {};
    chunk.code.split("\n").forEach((text, index) => {
      const { generatedLine, originalSource, originalLine } = map.findEntry(index, text.length);
      if (generatedLine === index && !/^\.\.|\.semel|node_modules/.test(originalSource)) {
        lines[index + 1] = `${originalSource}:${originalLine + 1}`;
      }
    });
    // It joins the first line, so that no line moves.
    chunk.code = `globalThis.semelSourceLines = ${JSON.stringify(lines)}; ${chunk.code}`;
    delete bundle[chunk.sourcemapFileName];
  },
};

// A global `Intl` would make libraries that test for one expect all of it. So there is none, and only
// the uses of its members lead to the SDK.
const define = Object.fromEntries(Object.getOwnPropertyNames(Intl).map((name) => [`Intl.${name}`, `semelIntl.${name}`]));

export default {
  resolve: {
    alias: {
      semel: resolve(sdk, "index.js"),
      "semel-project": existsSync(typescript) ? typescript : resolve(project, "handler.js"),
    },
  },
  // Rolldown would otherwise follow the project's `paths` to the SDK's type declarations.
  tsconfig: false,
  onLog(level, log, next) {
    // jco gives no source map for a file with \p{...} in a regular expression, and the SDK has one.
    if (log.code === "SOURCEMAP_BROKEN") return;
    // Rolldown would only warn, and leave the engine to fail on the import.
    if (log.code !== "UNRESOLVED_IMPORT") return next(level, log);
    const file = relative(project, log.id);
    writeSync(2, `${file} imports "${log.exporter}", which is not there. Run npm install.\n`);
    exit(1);
  },
  external: /^semel:/,
  transform: { target: "esnext", define },
  plugins: [sourceLines],
  output: {
    sourcemap: "hidden",
    sourcemapPathTransform: (source, map) => relative(project, resolve(map, "..", source)),
  },
};
