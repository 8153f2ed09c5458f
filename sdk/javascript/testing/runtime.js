// Makes Node.js like a plugin's engine, where the SDK or a handler depends on it.

import { env } from "node:process";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

env.TZ = "UTC";

// Node.js 20 keeps the exact numbers of JSON behind a flag, and gives the function only to new contexts.
if (!JSON.rawJSON) {
  setFlagsFromString("--harmony-json-parse-with-source");
  JSON.rawJSON = runInNewContext("JSON.rawJSON");
}
