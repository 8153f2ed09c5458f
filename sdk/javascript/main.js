// The component's entry point: it joins the project's handler to the contract.

import handler from "semel-project";
import { internals } from "./internals.js";
import { serve } from "./read-event.js";
import { Timestamp, parseJson } from "./values.js";
import { warmUp } from "./warm-up.js";

/** @import { Event } from "semel" */
/** @import { Source } from "./read-event.js" */
/** @typedef {Event & {attributes: [string, string][], occurredAt: bigint}} RawEvent */

const listeners = new Map(Object.entries(handler.on ?? {}));
const utf8 = new TextDecoder("utf-8", { fatal: true });

if (internals) {
  warmUp(internals, lift);
  internals.replaceHandle(serve(internals, dispatch));
}

export function subscribe() {
  return { group: handler.group, topics: handler.topics, tables: handler.tables };
}

/** What the generated bindings call, unless `serve` has replaced them. @param {RawEvent} raw */
export function handle({ id, kind, topic, key, payload, headers, attributes, occurredAt }) {
  return dispatch({
    id,
    kind,
    topic,
    key: ownBytes(key),
    payload: () => ownBytes(payload),
    headers: () => Array.from(headers, ({ name, value }) => ({ name, value: ownBytes(value) })),
    attributes: new Map(attributes),
    occurredAt,
  });
}

/** @param {Source} source */
function dispatch(source) {
  try {
    const listener = (source.kind !== undefined && listeners.get(source.kind)) || handler.otherwise;
    const result = listener?.call(handler.on, lift(source));
    return result instanceof Promise ? result.then(() => {}, fail) : undefined;
  } catch (error) {
    return fail(error);
  }
}

/** @type {(source: Source) => Event} */
function lift(source) {
  /** @type {Event["headers"] | undefined} */
  let headers;
  return {
    id: source.id,
    kind: source.kind,
    topic: source.topic,
    key: source.key,
    payload: source.payload(),
    // Most handlers never ask for them.
    get headers() {
      return (headers ??= source.headers());
    },
    set headers(others) {
      headers = others;
    },
    attributes: source.attributes,
    time: Timestamp.fromMicros(source.occurredAt),
    header: (name) => source.headers().findLast((header) => header.name === name)?.value,
    json() {
      const payload = source.payload();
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
