// JavaScript values as the contract's values. Nothing is rounded.

export class Decimal {
  #text;

  /** @param {string} text */
  constructor(text) {
    if (!/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/.test(text)) {
      throw new SyntaxError(`${text} is not a decimal number`);
    }
    this.#text = String(text);
  }

  toString() {
    return this.#text;
  }

  toJSON() {
    return JSON.rawJSON(this.#text);
  }

  valueOf() {
    throw new TypeError(`${this.#text} does not fit a number: give its string to a decimal library`);
  }
}

export class Timestamp extends Date {
  #pastMillisecond = 0n;

  /** @param {bigint} micros */
  static fromMicros(micros) {
    const rest = ((micros % 1000n) + 1000n) % 1000n;
    const time = new Timestamp(Number((micros - rest) / 1000n));
    time.#pastMillisecond = rest;
    return time;
  }

  get micros() {
    return BigInt(this.getTime()) * 1000n + this.#pastMillisecond;
  }

  toJSON() {
    return this.toISOString().replace("Z", `${String(this.#pastMillisecond).padStart(3, "0")}Z`);
  }
}

export class Json {
  /** @param {unknown} value */
  constructor(value) {
    this.value = value;
  }

  toJSON() {
    const value = Object(this.value);
    return "toJSON" in value ? value.toJSON() : this.value;
  }
}

const MISPLACED_RULE = "a rule can only wrap the whole value of a column, among the values of a write";

/** A value, and the rule by which it meets the stored one. */
export class Combined {
  /**
   * @param {string} rule
   * @param {unknown} value
   */
  constructor(rule, value) {
    this.rule = rule;
    this.value = value;
  }

  toJSON() {
    throw new TypeError(`${this.rule}() is inside a JSON value: ${MISPLACED_RULE}`);
  }
}

/**
 * @param {string} column
 * @param {unknown} value
 * @returns {{tag: string, val?: unknown}}
 */
export function lower(column, value) {
  if (value === null) return { tag: "null" };
  switch (typeof value) {
    case "string":
      if (!value.isWellFormed()) throw new TypeError(`column ${column} is given a lone surrogate`);
      return { tag: "text", val: value };
    case "boolean":
      return { tag: "boolean", val: value };
    case "number":
      if (Number.isSafeInteger(value)) return { tag: "integer", val: BigInt(value) };
      return { tag: "float", val: value };
    case "bigint":
      if (BigInt.asIntN(64, value) === value) return { tag: "integer", val: value };
      return { tag: "text", val: String(value) };
    case "undefined":
      throw new TypeError(`column ${column} is given undefined: pass null, or leave it out`);
  }
  if (value instanceof Timestamp) return { tag: "time", val: value.micros };
  if (value instanceof Date) return { tag: "time", val: BigInt(value.getTime()) * 1000n };
  if (value instanceof Decimal) return { tag: "text", val: value.toString() };
  if (value instanceof Uint8Array) return { tag: "bytes", val: value };
  const isPlain = [Object.prototype, null].includes(Object.getPrototypeOf(value));
  if (isPlain || Array.isArray(value) || value instanceof Json) {
    return { tag: "json", val: JSON.stringify(value, keepNumbers) };
  }
  if (value instanceof Combined) throw new TypeError(`column ${column} cannot take ${value.rule}() here: ${MISPLACED_RULE}`);
  throw new TypeError(`column ${column} cannot take a value of type ${value.constructor.name}`);
}

/** @type {(name: string, value: unknown) => unknown} */
export function keepNumbers(name, value) {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new RangeError(`JSON has no form for the ${value} in "${name}"`);
  }
  if (value instanceof Map || value instanceof Set) {
    throw new TypeError(`JSON has no form for the ${value.constructor.name} in "${name}"`);
  }
  return typeof value === "bigint" ? JSON.rawJSON(String(value)) : value;
}

/** It starts with what precedes a number in JSON, so that most characters are passed over at once. */
const MAY_LOSE_DIGITS = /[:,[]\s*-?(?:[\d.]{16}|[\d.]+[eE])/;

/** @type {(text: string) => any} */
export function parseJson(text) {
  // Only a long number or an exponent can lose digits, and a reviver is slow.
  return MAY_LOSE_DIGITS.test(`:${text}`) ? JSON.parse(text, revive) : JSON.parse(text);
}

/** @type {(name: string, value: unknown, context?: any) => unknown} */
function revive(_name, value, context) {
  if (typeof value !== "number") return value;
  const { source } = context;
  if (/^-?\d+$/.test(source)) return Number.isSafeInteger(value) ? value : BigInt(source);
  return significant(source) === significant(String(value)) ? value : new Decimal(source);
}

/** @type {(number: string) => string} */
function significant(number) {
  return number.replace(/[eE].*|[-.]/g, "").replace(/^0+|(?<!0)0+$/g, "");
}
