// The component's entry point: it joins the project's handler to the contract.

// This comes first, as the project's module-level code may use it.
import { fixFor } from "./locale/index.js";
import handler from "semel-project";
import { lift } from "./event.js";
import { finishBuild } from "./host.js";
import { internals } from "./internals.js";
import { serve } from "./read-event.js";
import { placeOf } from "./source-lines.js";
import { warmUp } from "./warm-up.js";

/** @import { Event } from "semel" */
/** @import { Source } from "./read-event.js" */
/** @typedef {Event & {attributes: [string, string][], occurredAt: bigint}} RawEvent */

const listeners = new Map(Object.entries(handler.on ?? {}));

if (internals) {
  warmUp(internals);
  internals.replaceHandle(serve(internals, dispatch));
}
finishBuild();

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
  const place = placeOf(error);
  const message = String(error);
  throw message + fixFor(message) + (place ? ` (${place})` : "");
}
