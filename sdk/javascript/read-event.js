// Reads an event from the component's memory, where it is laid out by the canonical ABI.

import { beginCall } from "./put-write.js";

/** @import { Internals } from "./internals.js" */

/**
 * An event whose parts are copied when they are asked for, and anew each time.
 * @typedef {object} Source
 * @property {string} id
 * @property {string | undefined} kind
 * @property {string} topic
 * @property {Uint8Array | undefined} key
 * @property {() => Uint8Array | undefined} payload
 * @property {() => {name: string, value: Uint8Array | undefined}[]} headers
 * @property {Map<string, string>} attributes
 * @property {bigint} occurredAt
 */

const decoder = new TextDecoder();
const done = Promise.resolve();

/**
 * Returns a core function for the component's `handle`. It calls `handle`, which fails by throwing or
 * rejecting a string.
 * @type {(internals: Internals, handle: (event: Source) => Promise<void> | void) =>
 *   (event: number, result: number) => Promise<void>}
 */
export function serve({ memory, realloc }, handle) {
  /** @type {(result: number, error: unknown) => void} */
  function fail(result, error) {
    const message = new TextEncoder().encode(String(error));
    const start = realloc(0, 0, 1, message.length + 1);
    new Uint8Array(memory.buffer).set(message, start);
    new Uint32Array(memory.buffer).set([1, start, message.length], result >>> 2);
  }

  return (event, result) => {
    beginCall();
    const { buffer } = memory;
    const words = new Uint32Array(buffer);
    words[result >>> 2] = 0;
    try {
      return handle(read(buffer, words, event >>> 2))?.catch((error) => fail(result, error)) ?? done;
    } catch (error) {
      fail(result, error);
      return done;
    }
  };
}

/**
 * The event's memory is never freed, as an instance lasts for one batch at the most.
 * @type {(buffer: ArrayBuffer, words: Uint32Array, at: number) => Source}
 */
function read(buffer, words, at) {
  /** @type {(at: number) => string} */
  const string = (at) => decoder.decode(new Uint8Array(buffer, words[at], words[at + 1]));
  /** @type {(at: number) => Uint8Array | undefined} */
  const optionalBytes = (at) => {
    return words[at] & 1 ? new Uint8Array(new Uint8Array(buffer, words[at + 1], words[at + 2])) : undefined;
  };
  const attributes = new Map();
  for (let item = words[at + 15] >>> 2, left = words[at + 16]; left > 0; item += 4, left--) {
    attributes.set(string(item), string(item + 2));
  }
  return {
    id: string(at),
    kind: words[at + 2] & 1 ? string(at + 3) : undefined,
    topic: string(at + 5),
    key: optionalBytes(at + 7),
    payload: () => optionalBytes(at + 10),
    headers() {
      const headers = [];
      for (let item = words[at + 13] >>> 2; headers.length < words[at + 14]; item += 5) {
        headers.push({ name: string(item), value: optionalBytes(item + 2) });
      }
      return headers;
    },
    attributes,
    occurredAt: new BigInt64Array(buffer)[at / 2 + 9],
  };
}
