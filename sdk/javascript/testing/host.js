// The host's functions in a unit test. The writes are recorded as plain values.

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";
import { plainConditions, plainFallback, plainRow } from "./plain.js";

/** @import * as Db from "semel:handler/db@0.2.0" */
/** @import * as Host from "semel:handler/host@0.2.0" */
/** @import { Write } from "semel/testing" */

const ID_NAMESPACE = "6f0c2b1e5d3a4c879b4173656d656c00";

/**
 * The call in progress. It follows a listener across `await`, so tests can run side by side.
 * @type {AsyncLocalStorage<{id: string, tables: readonly string[], settings: Map<string, string>, writes: Write[]}>}
 */
export const calls = new AsyncLocalStorage();

function current() {
  const call = calls.getStore();
  if (!call) throw new Error('there is no event here: call this in a listener, and the listener through run() of "semel/testing"');
  return call;
}

/** @type {(action: Write["action"], table: string, key: Db.Field[], values: Db.Assignment[], rest: Partial<Write>) => void} */
function record(action, table, key, values, rest) {
  const { tables, writes } = current();
  if (!tables.includes(table)) throw new Error(`the handler may not write the table ${table}: add it to its tables`);
  writes.push({ action, table, key: plainRow(key), values: plainRow(values), ...rest });
}

/** @type {typeof Db.upsert} */
export function upsert(table, key, values, initial, { tag, val }) {
  if (tag === "keep") return record("insert", table, key, values, { ifExists: plainFallback(val) });
  record("upsert", table, key, values, { ...(initial.length > 0 && { initial: plainRow(initial) }), ...plainConditions(val) });
}

/** @type {typeof Db.updateIf} */
export function updateIf(table, key, conditions, values, onAbsent) {
  record("update", table, key, values, { ...plainConditions(conditions), ifAbsent: plainFallback(onAbsent) });
}

/** @type {typeof Host.deriveId} */
export function deriveId(name) {
  return uuid5(uuid5(ID_NAMESPACE, current().id), name).replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** Both the namespace and the result are 32 hex digits. @type {(namespace: string, name: string) => string} */
function uuid5(namespace, name) {
  const hash = createHash("sha1").update(namespace, "hex").update(name).digest("hex");
  const variant = "89ab"[parseInt(hash[16], 16) % 4];
  return `${hash.slice(0, 12)}5${hash.slice(13, 16)}${variant}${hash.slice(17, 32)}`;
}

/** @type {typeof Host.setting} */
export function setting(name) {
  return current().settings.get(name);
}

/** @type {typeof Host.log} */
export function log(level, message) {
  globalThis.console[level](message);
}

/** @type {typeof Host.utcOffset} */
export function utcOffset(timeZone, at) {
  // Only newer versions of Node.js take an offset for a zone, and the host never does.
  if (/^[-+]/.test(timeZone)) return undefined;
  let format;
  try {
    format = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  } catch {
    return undefined;
  }
  const offset = format.format(Number(at / 1000n)).split("GMT")[1];
  const [hours = 0, minutes = 0, seconds = 0] = offset.slice(1).split(":").map(Number);
  const size = 3600 * hours + 60 * minutes + seconds;
  return offset.startsWith("-") ? -size : size;
}
