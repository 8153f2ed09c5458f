// Lays out a write in the component's memory by the canonical ABI, and passes it to the host.
//
// This runs for every write, in an interpreter where each call and each object counts. It takes only
// usual writes, and leaves any other to the generated bindings, which also word the errors.

import { internals } from "./internals.js";
import { Combined, lower } from "./values.js";

/** @import { Assignments, Fields } from "semel" */

/** @type {(...names: string[]) => Map<unknown, number>} */
const cases = (...names) => new Map(names.map((name, index) => [name, index]));
const FALLBACKS = cases("ignore", "skip-event", "retry-event", "reject-event");
const COMPARISONS = cases("equals", "not-equals", "less-than", "at-most", "greater-than", "at-least", "one-of", "none-of");
const RULES = cases("set", "greatest", "least", "first", "merge", "union");
const [LESS_THAN, ONE_OF, SKIP_EVENT, SET] = [2, 6, 1, 0];
const [OVERWRITE, OVERWRITE_IF, KEEP] = [0, 1, 2];
// Sizes in words. An assignment is a field that is followed by its rule.
const [FIELD, ASSIGNMENT] = [6, 8];

// The lists go into one block of words, and all strings into another block, one after the other.
const LIST_WORDS = 1376;
const FIRST_TEXT_BYTES = 2048;
let firstWord = 0;
let textStart = 0;
let textRoom = 0;
let words = new Int32Array();
let longs = new BigInt64Array();
let floats = new Float64Array();
const encoder = new TextEncoder();

// The write in hand: its next free word, its text so far, and the address at which that will end.
let free = 0;
let text = "";
let textEnd = 0;
let isUsual = true;
let isAscii = true;

/** Forgets the blocks, which were freed when the last call ended. */
export function beginCall() {
  firstWord = 0;
}

/** @param {import("./internals.js").Internals} internals */
function allocate({ memory, realloc }) {
  const start = realloc(0, 0, 8, 4 * LIST_WORDS + FIRST_TEXT_BYTES);
  firstWord = start >>> 2;
  textStart = start + 4 * LIST_WORDS;
  textRoom = FIRST_TEXT_BYTES;
  const { buffer } = memory;
  if (words.buffer !== buffer) {
    words = new Int32Array(buffer);
    longs = new BigInt64Array(buffer);
    floats = new Float64Array(buffer);
  }
}

/**
 * Records a write, or returns false if it is unusual. `fallback` is what an insert does if its row
 * exists, and an update if it does not.
 * @type {(action: "upsert" | "insert" | "update", table: string, key: Fields, values: Assignments | undefined,
 *   options: {newer?: Fields, when?: readonly any[], initial?: Fields, ifStale?: string}, fallback: string) => boolean}
 */
export function putWrite(action, table, key, values, { newer, when, initial, ifStale }, fallback) {
  if (!internals || typeof table !== "string" || (when !== undefined && !Array.isArray(when))) return false;
  const otherwise = FALLBACKS.get(fallback);
  const stale = ifStale === undefined ? SKIP_EVENT : newer && FALLBACKS.get(ifStale);
  if (otherwise === undefined || stale === undefined) return false;
  if (firstWord === 0) allocate(internals);
  // The first try takes a string's length for its size in bytes.
  for (isAscii = isUsual = true; ; ) {
    free = firstWord;
    text = table;
    const tableSize = isAscii ? table.length : measure(table);
    textEnd = textStart + tableSize;
    const keyAt = putFields(key, FIELD, false);
    const valuesAt = putFields(values, ASSIGNMENT, true);
    const newerAt = putFields(newer, ASSIGNMENT, false);
    const initialAt = putFields(initial, FIELD, false);
    const conditionsAt = free;
    const conditions = putConditions(newerAt, initialAt, stale, when);
    if (!isUsual) return false;
    if (!putText(internals)) continue;

    // The core functions take only numbers that the engine holds as integers.
    const keys = ((valuesAt - keyAt) / FIELD) | 0;
    const changes = ((initialAt - valuesAt) / ASSIGNMENT) | 0;
    if (action === "update") {
      internals.updateIf(textStart, tableSize, keyAt << 2, keys, conditionsAt << 2, conditions, valuesAt << 2, changes, otherwise);
    } else {
      const onConflict = action === "insert" ? KEEP : conditions > 0 ? OVERWRITE_IF : OVERWRITE;
      const payload = onConflict === KEEP ? otherwise : conditionsAt << 2;
      const initials = ((conditionsAt - initialAt) / FIELD) | 0;
      internals.upsert(textStart, tableSize, keyAt << 2, keys, valuesAt << 2, changes, initialAt << 2, initials, onConflict, payload, conditions);
    }
    return true;
  }
}

/**
 * Encodes the text, or returns false if the write must be laid out again for that.
 * @param {import("./internals.js").Internals} internals
 */
function putText({ memory, realloc }) {
  const size = textEnd - textStart;
  if (size > textRoom) {
    textRoom = 2 * size;
    textStart = realloc(0, 0, 1, textRoom);
    return false;
  }
  const { read } = encoder.encodeInto(text, new Uint8Array(memory.buffer, textStart, size));
  if (read === text.length) return true;
  isAscii = false;
  return false;
}

/** @param {string} string */
function measure(string) {
  if (!string.isWellFormed()) isUsual = false;
  return encoder.encode(string).length;
}

/** Returns the index of the first of this many free words. @param {number} count */
function reserve(count) {
  if (free + count > firstWord + LIST_WORDS) isUsual = false;
  const at = free;
  if (isUsual) free += count;
  return at;
}

/**
 * Puts a list of fields or of assignments, and returns the index of its first word.
 * @type {(row: Assignments | undefined, size: number, takesRules: boolean) => number}
 */
function putFields(row, size, takesRules) {
  if (row === undefined) return free;
  const columns = Object.keys(row);
  const count = columns.length;
  const first = reserve(size * count);
  const all = words;
  for (let index = 0, at = first; isUsual && index < count; index++, at += size) {
    const column = columns[index];
    const value = row[column];
    all[at] = textEnd;
    textEnd += all[at + 1] = isAscii ? column.length : measure(column);
    text += column;
    if (size === ASSIGNMENT) all[at + FIELD] = SET;
    if (typeof value === "string") {
      all[at + 2] = 4;
      all[at + 4] = textEnd;
      textEnd += all[at + 5] = isAscii ? value.length : measure(value);
      text += value;
    } else if (takesRules && typeof value === "object" && value instanceof Combined) {
      all[at + FIELD] = RULES.get(value.rule) ?? SET;
      putValue(at + 2, lower(column, value.value));
    } else {
      putValue(at + 2, lower(column, value));
    }
  }
  return first;
}

/**
 * Puts a condition for each of the assignments between two words, and then `when`. Returns their count.
 * @type {(newer: number, end: number, stale: number, when: readonly any[] | undefined) => number}
 */
function putConditions(newer, end, stale, when) {
  const others = when === undefined ? 0 : when.length;
  const count = ((end - newer) / ASSIGNMENT + others) | 0;
  let at = reserve(10 * count);
  for (; isUsual && newer < end; newer += ASSIGNMENT, at += 10) {
    longs[at >> 1] = longs[newer >> 1];
    words[at + 2] = LESS_THAN;
    words[at + 4] = words[newer + 2];
    longs[(at >> 1) + 3] = longs[(newer >> 1) + 2];
    words[at + 8] = stale;
  }
  for (let index = 0; isUsual && index < others; index++, at += 10) {
    const { column, comparison, otherwise } = when?.[index] ?? {};
    const test = COMPARISONS.get(comparison?.tag);
    const fallback = FALLBACKS.get(otherwise);
    if (test === undefined || fallback === undefined) {
      isUsual = false;
      break;
    }
    putString(at, column);
    words[at + 2] = test;
    words[at + 8] = fallback;
    if (test < ONE_OF) {
      putValue(at + 4, comparison.val);
    } else {
      const values = comparison.val;
      const list = reserve(4 * values.length);
      for (let item = 0; isUsual && item < values.length; item++) putValue(list + 4 * item, values[item]);
      words[at + 4] = list << 2;
      words[at + 5] = values.length;
    }
  }
  return count;
}

/** @type {(at: number, string: unknown) => void} */
function putString(at, string) {
  if (typeof string !== "string") {
    isUsual = false;
    return;
  }
  words[at] = textEnd;
  textEnd += words[at + 1] = isAscii ? string.length : measure(string);
  text += string;
}

/** @type {(at: number, value: {tag: string, val?: any}) => void} */
function putValue(at, { tag, val }) {
  if (tag === "integer" || tag === "time") {
    words[at] = tag === "time" ? 7 : 2;
    longs[(at >> 1) + 1] = val;
  } else if (tag === "text" || tag === "json") {
    words[at] = tag === "text" ? 4 : 6;
    putString(at + 2, val);
  } else if (tag === "null") {
    words[at] = 0;
  } else if (tag === "boolean") {
    words[at] = 1;
    words[at + 2] = val ? 1 : 0;
  } else if (tag === "float") {
    words[at] = 3;
    floats[(at >> 1) + 1] = val;
  } else {
    isUsual = false;
  }
}
