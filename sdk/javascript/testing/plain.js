// The contract's values as values that `assert.deepEqual` can tell apart. It sees no private field,
// so a `Decimal`, and a `Timestamp` that is finer than a millisecond, become their text.

import { Combined, Decimal, Timestamp, parseJson } from "../values.js";

/** @import { Fallback } from "semel" */
/** @import { Field, Variant } from "semel:handler/db@0.2.0" */
/** @import { Write } from "semel/testing" */

const FALLBACKS = ["ignore", "skip-event", "retry-event", "reject-event"];

/** @type {(fields: (Field & {rule?: string})[]) => Record<string, any>} */
export function plainRow(fields) {
  const entries = fields.map(({ column, value, rule = "set" }, index) => {
    if (fields.findIndex((field) => field.column === column) < index) {
      throw new Error(`column ${column} is named twice: newer sets it, so leave it out of the values`);
    }
    return [column, rule === "set" ? plainValue(value) : new Combined(rule, plainValue(value))];
  });
  return Object.fromEntries(entries);
}

/** @type {(conditions?: {column: string, comparison: Variant, otherwise: string}[]) => Pick<Write, "when">} */
export function plainConditions(conditions = []) {
  const when = conditions.map(({ column, comparison: { tag, val }, otherwise }) => ({
    column,
    [tag.replace(/-./, (start) => start[1].toUpperCase())]: Array.isArray(val) ? val.map(plainValue) : plainValue(val),
    otherwise: plainFallback(otherwise),
  }));
  return when.length > 0 ? { when } : {};
}

/** @param {string} name */
export function plainFallback(name) {
  if (!FALLBACKS.includes(name)) throw new TypeError(`unknown fallback ${name}: use ${FALLBACKS.join(", ")}`);
  return /** @type {Fallback} */ (name);
}

/** @type {(value: Variant) => any} */
function plainValue({ tag, val }) {
  switch (tag) {
    case "null":
      return null;
    case "integer":
      return Number.isSafeInteger(Number(val)) ? Number(val) : val;
    case "bytes":
      return new Uint8Array(val);
    case "json":
      return withoutDecimals(parseJson(val));
    case "time":
      return val % 1000n === 0n ? new Date(Number(val / 1000n)) : Timestamp.fromMicros(val).toJSON();
    default:
      return val;
  }
}

/** @type {(json: unknown) => unknown} */
function withoutDecimals(json) {
  if (json instanceof Decimal) return json.toString();
  if (Array.isArray(json)) return json.map(withoutDecimals);
  if (typeof json !== "object" || json === null) return json;
  return Object.fromEntries(Object.entries(json).map(([name, value]) => [name, withoutDecimals(value)]));
}
