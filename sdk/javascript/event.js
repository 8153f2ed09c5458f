// The event that a listener is given.

import { Timestamp, parseJson } from "./values.js";

/** @import { Event } from "semel" */
/** @import { Source } from "./read-event.js" */

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** @type {(source: Source) => Event} */
export function lift(source) {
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
