// The component's entry point: it joins the project's handler to the contract.

import handler from "semel-project";
import { Timestamp, parseJson } from "./values.js";

/** @import { Event } from "semel" */
/** @typedef {Event & {attributes: [string, string][], occurredAt: bigint}} RawEvent */

const listeners = new Map(Object.entries(handler.on ?? {}));
const utf8 = new TextDecoder("utf-8", { fatal: true });

export function subscribe() {
  return { group: handler.group, topics: handler.topics, tables: handler.tables };
}

/** @param {RawEvent} raw */
export function handle(raw) {
  try {
    const listener = (raw.kind !== undefined && listeners.get(raw.kind)) || handler.otherwise;
    const result = listener?.call(handler.on, lift(raw));
    return result instanceof Promise ? result.then(() => {}, fail) : undefined;
  } catch (error) {
    return fail(error);
  }
}

/** @type {(raw: RawEvent) => Event} */
function lift({ id, kind, topic, key, payload, headers, attributes, occurredAt }) {
  return {
    id,
    kind,
    topic,
    key: ownBytes(key),
    payload: ownBytes(payload),
    headers: Array.from(headers, ({ name, value }) => ({ name, value: ownBytes(value) })),
    attributes: new Map(attributes),
    time: Timestamp.fromMicros(occurredAt),
    header: (name) => ownBytes(headers.findLast((header) => header.name === name)?.value),
    json() {
      if (!payload) throw new TypeError("the event is a tombstone: it has no payload to decode");
      return parseJson(utf8.decode(payload));
    },
  };
}

/**
 * Makes a Uint8Array of this realm. Those from the bindings' realm fail `instanceof` here.
 * @param {Uint8Array | undefined} bytes
 */
function ownBytes(bytes) {
  return bytes && new Uint8Array(bytes);
}

/**
 * Throws a string, which the bindings return as the error: the exception, and the innermost line
 * of the project's own code.
 * @param {unknown} error
 */
function fail(error) {
  const lines = [...String(Object(error).stack).matchAll(/\bmain\.js:(\d+):/g)];
  const place = lines.map(([, line]) => semelSourceLines[line]).find(Boolean);
  throw place ? `${error} (${place})` : String(error);
}
