// The engine has no data for locales, and its built-in methods ignore a locale and its options. This
// replaces them with methods that either give what Node.js gives, or throw an error that names a fix.
// The default locale is en-US, and the default time zone is UTC.

import { inLocaleCase, toLowerCase } from "./case.js";
import { compare } from "./compare.js";
import { DateTimeFormat, formatDate } from "./dates.js";
import { formatNumber } from "./numbers.js";

/** @typedef {(this: any, ...given: any[]) => unknown} Method */

/** @type {(target: object, methods: Record<string, Method> & {toLocaleString?: Method}) => void} */
function replace(target, methods) {
  // An assignment leaves an existing method out of `for...in`.
  Object.assign(target, methods);
}

const { toString, toTimeString } = Date.prototype;
/** @param {string} text */
const withZoneName = (text) => text.replace("(UTC)", "(Coordinated Universal Time)");

replace(Date.prototype, {
  toLocaleString(locales, options) { return formatDate(this, "both", locales, options); },
  toLocaleDateString(locales, options) { return formatDate(this, "date", locales, options); },
  toLocaleTimeString(locales, options) { return formatDate(this, "time", locales, options); },
  toString() { return withZoneName(toString.call(this)); },
  toTimeString() { return withZoneName(toTimeString.call(this)); },
});

replace(String.prototype, {
  localeCompare(other, locales, options) { return compare(String(this), String(other), locales, options); },
  toLocaleLowerCase(locales) { return inLocaleCase(String(this), "toLowerCase", locales); },
  toLocaleUpperCase(locales) { return inLocaleCase(String(this), "toUpperCase", locales); },
  toLowerCase,
});

for (const { prototype } of [Number, BigInt]) {
  replace(prototype, { toLocaleString(locales, options) { return formatNumber(this.valueOf(), locales, options); } });
}

for (const { prototype } of [Array, Object.getPrototypeOf(Uint8Array)]) {
  replace(prototype, {
    toLocaleString(locales, options) { return Array.from(this, (item) => item?.toLocaleString(locales, options)).join(); },
  });
}

const INTL_FIX = "a handler has only Intl.DateTimeFormat, spelt in full. Write the logic yourself, or import a polyfill";

const ownIntl = new Proxy({}, {
  get(_target, name) {
    if (name === "DateTimeFormat") return DateTimeFormat;
    throw new ReferenceError(`Intl.${String(name)} is not available: ${INTL_FIX}`);
  },
});

// bundle.mjs leads each use of a member of `Intl` here. A project's own polyfill takes precedence.
Object.defineProperty(globalThis, "semelIntl", { get: () => globalThis.Intl ?? ownIntl });

/** What the engine lacks stays absent, as libraries test for it. These are its errors, and their fixes. */
const FIXES = Object.entries({
  "Intl is not defined": INTL_FIX,
  ".normalize is not a function": "the engine cannot normalize Unicode. Import a polyfill, such as unorm",
  "property name in regular expression": "\\p{...} works only in a literal, such as /\\p{L}/u",
});

/** What to add to an error's message, which is usually nothing. @param {string} message */
export function fixFor(message) {
  const found = FIXES.find(([symptom]) => message.includes(symptom));
  return found ? `: ${found[1]}` : "";
}
