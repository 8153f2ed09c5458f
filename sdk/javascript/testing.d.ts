// Calls a handler in Node.js, for unit tests. There is no database, so no condition is tested.

import type { Assignments, Fallback, Fields, Handler, Value } from "./semel.js";

/** An event to make, and the settings of the group that handles it. */
export interface Given {
  kind?: string;
  /** A JSON value, or the bytes themselves. Without one, the event is a tombstone. */
  payload?: unknown;
  /** "event-1" by default. */
  id?: string;
  /** The handler's first topic by default. */
  topic?: string;
  key?: string | Uint8Array;
  /** 2026-01-01T00:00:00Z by default. */
  time?: Date;
  headers?: Readonly<Record<string, string | Uint8Array | null>>;
  attributes?: Readonly<Record<string, string>>;
  settings?: Readonly<Record<string, string>>;
}

/** Such as `{ column: "version", lessThan: 2, otherwise: "skip-event" }`. */
export interface RecordedCondition {
  column: string;
  otherwise: Fallback;
  [comparison: string]: Value;
}

/** A write as the host is given it, so `newer` appears as a value and a condition. */
export interface Write {
  action: "upsert" | "insert" | "update";
  table: string;
  key: Fields;
  values: Assignments;
  /** Left out if there are none. */
  initial?: Fields;
  /** Left out if there are none. */
  when?: RecordedCondition[];
  /** Only in an insert. */
  ifExists?: Fallback;
  /** Only in an update. */
  ifAbsent?: Fallback;
}

/** Gives the handler one event, and returns its writes in order. It rejects with the handler's error. */
export function run(handler: Handler, given: Given): Promise<Write[]>;
