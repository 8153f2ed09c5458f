// The public functions. semel.d.ts describes them.

import * as db from "semel:handler/db@0.1.0";
import { putWrite } from "./put-write.js";
import { lower } from "./values.js";

/** @import * as Api from "semel" */

export { deriveId, log, setting } from "semel:handler/host@0.1.0";
export { Decimal, Json, Timestamp } from "./values.js";

/** @type {typeof Api.handler} */
export function handler(definition) {
  const { group, topics, tables } = known(definition, ["group", "topics", "tables", "on", "otherwise"]);
  if (typeof group !== "string" || !Array.isArray(topics) || !Array.isArray(tables)) {
    throw new TypeError("a handler needs a group, an array of topics and an array of tables");
  }
  return definition;
}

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
  const { newer, initial } = known(options, ["newer", "when", "initial"]);
  if (putWrite("upsert", table, key, values, options, "ignore")) return;
  const val = conditions(options);
  const onConflict = val.length > 0 ? { tag: "overwrite-if", val } : { tag: "overwrite" };
  db.upsert(table, fields(key), [...fields(values), ...fields(newer)], fields(initial), onConflict);
}

/** @type {typeof Api.insert} */
export function insert(table, key, values, options = {}) {
  const { ifExists = "ignore" } = known(options, ["ifExists"]);
  if (putWrite("insert", table, key, values, {}, ifExists)) return;
  db.upsert(table, fields(key), fields(values), [], { tag: "keep", val: ifExists });
}

/** @type {typeof Api.update} */
export function update(table, key, values, options = {}) {
  const { newer, when, ifAbsent = "retry-event" } = known(options, ["newer", "when", "ifAbsent"]);
  if (putWrite("update", table, key, values, { newer, when }, ifAbsent)) return;
  db.updateIf(table, fields(key), conditions(options), [...fields(values), ...fields(newer)], ifAbsent);
}

/** @param {Api.Fields} row */
function fields(row = {}) {
  return Object.entries(row).map(([column, value]) => ({ column, value: lower(column, value) }));
}

/** @param {Api.Conditions} options */
function conditions({ newer = {}, when = [] }) {
  const versions = Object.entries(newer);
  return [...versions.map(([name, value]) => column(name).lessThan(value, "skip-event")), ...when];
}

/**
 * A misspelt option would otherwise drop a condition in silence.
 * @type {<T extends object>(options: T, names: string[]) => T}
 */
function known(options, names) {
  const given = Object.keys(options);
  for (let index = 0; index < given.length; index++) {
    if (!names.includes(given[index])) throw new TypeError(`unknown option ${given[index]}: use ${names.join(", ")}`);
  }
  return options;
}
