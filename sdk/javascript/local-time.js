// The date and time in a named time zone, by the host's rules for it.

import { utcOffset } from "#host";

/** @type {typeof import("semel").localTime} */
export function localTime(time, zone) {
  if (!(time instanceof Date) || typeof zone !== "string") {
    throw new TypeError('localTime takes a Date and the name of a time zone, as in localTime(event.time, "Europe/Oslo")');
  }
  const millis = time.getTime();
  if (Number.isNaN(millis)) throw new RangeError("an invalid Date has no local time");
  const offsetSeconds = zone === "UTC" ? 0 : utcOffset(zone, BigInt(millis) * 1000n);
  if (offsetSeconds === undefined) {
    throw new RangeError(`there is no time zone "${zone}": use an IANA name, such as Europe/Oslo`);
  }
  const shifted = new Date(millis + 1000 * offsetSeconds);
  const text = shifted.toISOString();
  return {
    date: text.slice(0, -14),
    time: text.slice(-13, -5),
    year: shifted.getUTCFullYear(),
    month: shifted.getUTCMonth() + 1,
    day: shifted.getUTCDate(),
    weekday: shifted.getUTCDay() || 7,
    hour: shifted.getUTCHours(),
    minute: shifted.getUTCMinutes(),
    second: shifted.getUTCSeconds(),
    offsetSeconds,
  };
}
