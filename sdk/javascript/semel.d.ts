// Write semel handlers in JavaScript or TypeScript. Export a `handler` by default, and record
// writes with `upsert`, `insert` and `update`. The host commits them once the listener returns.

/** An exact number that a JavaScript number cannot hold. Using it in arithmetic throws. */
export class Decimal {
  constructor(text: string);
  toString(): string;
}

/** A `Date` that also keeps its microseconds. */
export class Timestamp extends Date {
  /** From microseconds since the Unix epoch. */
  static fromMicros(micros: bigint): Timestamp;
  get micros(): bigint;
}

/** Any value as a JSON document. A plain object or an array needs no such wrapper. */
export class Json {
  constructor(value: unknown);
  readonly value: unknown;
}

/** What a column can be given. A string is also the form for a uuid, an exact decimal or a date. */
export type Value =
  | null
  | boolean
  | number
  | bigint
  | string
  | Decimal
  | Date
  | Uint8Array
  | Json
  | readonly unknown[]
  | { readonly [name: string]: unknown };

export type Fields = Readonly<Record<string, Value>>;

/** A value, and the rule by which it meets the stored one. In a new row, that counts as null. */
declare class Combined {
  // Anything with a public `toString` would pass for a Decimal, and so for a Value.
  private toString;
}
export type { Combined };

/** The columns that a write sets. Only here can a value have a rule. */
export type Assignments = Readonly<Record<string, Value | Combined>>;

/** Keeps the greater of this value and the stored one. A null on either side gives the other. */
export function greatest(value: Value): Combined;

/** Keeps the lesser of this value and the stored one. A null on either side gives the other. */
export function least(value: Value): Combined;

/** Keeps the stored value, unless that is null. */
export function first(value: Value): Combined;

/** Applies a JSON merge patch (RFC 7396) to a JSON column. A null clears the column. */
export function merge(patch: Value): Combined;

/** Adds the elements that an array column lacks at its end. A null adds nothing. */
export function union(elements: Value): Combined;

/** What happens when a write does not apply. */
export type Fallback = "ignore" | "skip-event" | "retry-event" | "reject-event";

export interface Event {
  readonly id: string;
  /** The event's type, where the producer gave one. */
  readonly kind: string | undefined;
  readonly topic: string;
  readonly key: Uint8Array | undefined;
  /** The body with its envelope removed. Undefined for a tombstone. */
  readonly payload: Uint8Array | undefined;
  readonly headers: readonly { name: string; value?: Uint8Array }[];
  /** What else the envelope said, such as a CloudEvent's `subject`. */
  readonly attributes: ReadonlyMap<string, string>;
  /** The time that the producer stated, or else the record's own. */
  readonly time: Timestamp;
  /** The value of the last header with this name. */
  header(name: string): Uint8Array | undefined;
  /** The payload, decoded. Where a number would lose digits it is a `bigint` or a `Decimal`. */
  json<T = any>(): T;
}

export type Listener = (event: Event) => void | Promise<void>;

export interface Handler {
  group: string;
  topics: readonly string[];
  /** The only tables that the handler may write. */
  tables: readonly string[];
  /** A listener for each kind of event. */
  on?: Readonly<Record<string, Listener>>;
  /** The listener for every other event. Without one, they are ignored. */
  otherwise?: Listener;
}

export function handler(definition: Handler): Handler;

export interface Condition {
  readonly column: string;
  readonly comparison: unknown;
  readonly otherwise: Fallback;
}

/** Tests of a stored column. Null equals null, and sorts before every other value. */
export function column(name: string): {
  equals(value: Value, otherwise: Fallback): Condition;
  notEquals(value: Value, otherwise: Fallback): Condition;
  lessThan(value: Value, otherwise: Fallback): Condition;
  atMost(value: Value, otherwise: Fallback): Condition;
  greaterThan(value: Value, otherwise: Fallback): Condition;
  atLeast(value: Value, otherwise: Fallback): Condition;
  oneOf(values: readonly Value[], otherwise: Fallback): Condition;
  noneOf(values: readonly Value[], otherwise: Fallback): Condition;
};

export interface Conditions {
  /** Sets a version or a time, provided that the stored one is less. Tested first. */
  newer?: Fields;
  /** What happens if the stored one is not less. By default the event is skipped. */
  ifStale?: Fallback;
  /** The first to fail decides what happens. */
  when?: readonly Condition[];
}

/** Inserts the row, or sets `values` in the existing one. `initial` is set only on insert. */
export function upsert(
  table: string,
  key: Fields,
  values?: Assignments,
  options?: Conditions & { initial?: Fields },
): void;

/** Inserts the row. An existing one is kept, and by default the event goes on. */
export function insert(
  table: string,
  key: Fields,
  values?: Assignments,
  options?: { ifExists?: Fallback },
): void;

/** Sets `values` in an existing row. By default the event waits until there is one. */
export function update(
  table: string,
  key: Fields,
  values?: Assignments,
  options?: Conditions & { ifAbsent?: Fallback },
): void;

/** What the calendar and the clock show in one time zone. */
export interface LocalTime {
  /** Such as "2026-03-03", which is also the form for a date column. */
  readonly date: string;
  /** Such as "05:00:00". */
  readonly time: string;
  readonly year: number;
  /** From 1 for January. */
  readonly month: number;
  readonly day: number;
  /** From 1 for Monday to 7 for Sunday. */
  readonly weekday: number;
  readonly hour: number;
  readonly minute: number;
  readonly second: number;
  /** How far the zone's clocks are ahead of UTC. */
  readonly offsetSeconds: number;
}

/** The local date and time in an IANA time zone, such as "Europe/Oslo". An unknown zone throws. */
export function localTime(time: Date, zone: string): LocalTime;

/** A UUID that depends only on the event's id and `name`. */
export function deriveId(name: string): string;

/** A setting that the operator gave this plugin. */
export function setting(name: string): string | undefined;

export function log(level: "debug" | "info" | "warn" | "error", message: string): void;
