// `Intl.DateTimeFormat`, and the `toLocale...String` methods of a date.

import { isBuilt } from "../host.js";
import { localTime } from "../local-time.js";
import { layOut } from "./date-layout.js";
import { localeOf } from "./request.js";

/** @import { Usage } from "./date-layout.js" */

/** @param {{value: unknown}[]} parts */
const joined = (parts) => parts.map((part) => part.value).join("").replace("\u202f", " ");

/** @type {(date: Date, usage: Usage, locales: unknown, options?: Intl.DateTimeFormatOptions) => string} */
export function formatDate(date, usage, locales, { timeZone = "UTC", ...options } = {}) {
  if (Number.isNaN(date.getTime())) return "Invalid Date";
  return joined(layOut(usage, localeOf(locales), options)(localTime(date, timeZone)));
}

/**
 * It is no class, as it may be called without `new`.
 * @param {unknown} locales
 * @param {Intl.DateTimeFormatOptions} options
 */
export function DateTimeFormat(locales, { timeZone = "UTC", ...options } = {}) {
  const locale = localeOf(locales);
  const partsOf = layOut("format", locale, options);
  // A format that is made during the build has its zone checked when it is used.
  if (isBuilt) localTime(new Date(0), timeZone);
  /** @param {Date | number} time */
  const formatToParts = (time = Date.now()) => partsOf(localTime(new Date(Number(time)), timeZone));
  return Object.assign(Object.create(DateTimeFormat.prototype), {
    formatToParts,
    format: (/** @type {Date | number} */ time) => joined(formatToParts(time)),
    resolvedOptions: () => ({ locale, calendar: "gregory", numberingSystem: "latn", timeZone }),
  });
}
