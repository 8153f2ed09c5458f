// The kit for unit tests, which no plugin contains. testing.d.ts describes it.

import "./testing/runtime.js";
import { lift } from "./event.js";
import { known } from "./options.js";
import { calls } from "./testing/host.js";
import { Timestamp, keepNumbers } from "./values.js";

/** @import * as Api from "semel/testing" */

const OPTIONS = ["kind", "payload", "id", "topic", "key", "time", "headers", "attributes", "settings"];

/** @type {typeof Api.run} */
export async function run(handler, given) {
  if (!Array.isArray(handler?.tables) || !given) {
    throw new TypeError("run takes the default export of the handler's file and an event, as in run(handler, { kind, payload })");
  }
  const source = sourceOf({ topic: handler.topics[0], ...known(given, OPTIONS) });
  const listener = Object.entries(handler.on ?? {}).find(([kind]) => kind === source.kind)?.[1] ?? handler.otherwise;
  const call = { id: source.id, tables: handler.tables, settings: new Map(Object.entries(given.settings ?? {})), writes: [] };
  await calls.run(call, () => listener?.call(handler.on, lift(source)));
  return call.writes;
}

/** @type {(given: Api.Given & {topic: string}) => import("./read-event.js").Source} */
function sourceOf({ id = "event-1", kind, topic, key, payload, headers = {}, attributes = {}, time = new Date("2026-01-01") }) {
  if (!(time instanceof Date) || Number.isNaN(time.getTime())) {
    throw new TypeError('an event\'s time must be a valid Date, such as new Date("2026-03-02T20:00Z")');
  }
  const body = payload instanceof Uint8Array ? payload : JSON.stringify(payload, keepNumbers);
  return {
    id,
    kind,
    topic,
    key: bytes(key),
    payload: () => bytes(body),
    headers: () => Object.entries(headers).map(([name, value]) => ({ name, value: bytes(value) })),
    attributes: new Map(Object.entries(attributes)),
    occurredAt: time instanceof Timestamp ? time.micros : BigInt(time.getTime()) * 1000n,
  };
}

/** @param {string | Uint8Array | null | undefined} value */
function bytes(value) {
  if (value === undefined || value === null) return undefined;
  if (value instanceof Uint8Array) return new Uint8Array(value);
  if (typeof value === "string") return new TextEncoder().encode(value);
  throw new TypeError(`a key or a header must be a string or a Uint8Array, which ${value} is not`);
}
