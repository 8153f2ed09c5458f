// The public functions. semel.d.ts describes them.

import * as db from "#host";
import { known } from "./options.js";
import { putWrite } from "./put-write.js";
import { Combined, lower } from "./values.js";

/** @import * as Api from "semel" */

export { deriveId, log, setting } from "#host";
export { localTime } from "./local-time.js";
export { Decimal, Json, Timestamp } from "./values.js";

/** @type {typeof Api.handler} */
export function handler(definition) {
  const { group, topics, tables } = known(definition, ["group", "topics", "tables", "on", "otherwise"]);
  if (typeof group !== "string" || !Array.isArray(topics) || !Array.isArray(tables)) {
    throw new TypeError("a handler needs a group, an array of topics and an array of tables");
  }
  return definition;
}

/** @type {(rule: string) => (value: Api.Value) => any} */
const combinedBy = (rule) => (value) => new Combined(rule, value);

export const greatest = combinedBy("greatest");
export const least = combinedBy("least");
export const first = combinedBy("first");
export const merge = combinedBy("merge");
export const union = combinedBy("union");

/** @type {typeof Api.column} */
export function column(name) {
  /** @type {(tag: string) => (value: Api.Value, otherwise: Api.Fallback) => Api.Condition} */
  const single = (tag) => (value, otherwise) => {
    return { column: name, comparison: { tag, val: lower(name, value) }, otherwise };
  };
  /** @type {(tag: string) => (values: readonly Api.Value[], otherwise: Api.Fallback) => Api.Condition} */
  const list = (tag) => (values, otherwise) => {
    const val = values.map((value) => lower(name, value));
    return { column: name, comparison: { tag, val }, otherwise };
  };
  return {
    equals: single("equals"),
    notEquals: single("not-equals"),
    lessThan: single("less-than"),
    atMost: single("at-most"),
    greaterThan: single("greater-than"),
    atLeast: single("at-least"),
    oneOf: list("one-of"),
    noneOf: list("none-of"),
  };
}

/** @type {typeof Api.upsert} */
export function upsert(table, key, values, options = {}) {
  const { newer, initial } = known(options, ["newer", "when", "initial", "ifStale"]);
  if (putWrite("upsert", table, key, values, options, "ignore")) return;
  const val = conditions(options);
  const onConflict = val.length > 0 ? { tag: "overwrite-if", val } : { tag: "overwrite" };
  db.upsert(table, fields(key), assignments(values, newer), fields(initial), onConflict);
}

/** @type {typeof Api.insert} */
export function insert(table, key, values, options = {}) {
  const { ifExists = "ignore" } = known(options, ["ifExists"]);
  if (putWrite("insert", table, key, values, {}, ifExists)) return;
  db.upsert(table, fields(key), assignments(values), [], { tag: "keep", val: ifExists });
}

/** @type {typeof Api.update} */
export function update(table, key, values, options = {}) {
  const { newer, when, ifStale, ifAbsent = "retry-event" } = known(options, ["newer", "when", "ifAbsent", "ifStale"]);
  if (putWrite("update", table, key, values, { newer, when, ifStale }, ifAbsent)) return;
  db.updateIf(table, fields(key), conditions(options), assignments(values, newer), ifAbsent);
}

/** @param {Api.Fields} row */
function fields(row = {}) {
  return Object.entries(row).map(([column, value]) => ({ column, value: lower(column, value) }));
}

/** @type {(values?: Api.Assignments, newer?: Api.Fields) => import("semel:handler/db@0.2.0").Assignment[]} */
function assignments(values = {}, newer = {}) {
  const given = Object.entries(values).map(([column, given]) => {
    const { rule, value } = given instanceof Combined ? given : { rule: "set", value: given };
    return { column, value: lower(column, value), rule };
  });
  return [...given, ...fields(newer).map((field) => ({ ...field, rule: "set" }))];
}

/** @param {Api.Conditions} options */
function conditions({ newer, when = [], ifStale }) {
  if (ifStale !== undefined && newer === undefined) {
    throw new TypeError("ifStale is the fallback of newer: pass newer too, or leave it out");
  }
  const versions = Object.entries(newer ?? {});
  return [...versions.map(([name, value]) => column(name).lessThan(value, ifStale ?? "skip-event")), ...when];
}
