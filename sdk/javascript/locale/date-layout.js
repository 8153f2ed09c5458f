// How a few locales write a date and a time in digits.

import { isAmong, unsupported, words } from "./request.js";

/** @import { LocalTime } from "semel" */
/** @typedef {"date" | "time" | "both" | "format"} Usage Which method asks, which decides the default fields. */
/** @typedef {Record<string, any>} Options */
/** @typedef {{order: string[], mark: string, pads: boolean, beforeTime: string, halves?: string[]}} Style */

const DATE = ["year", "month", "day"];
const TIME = ["hour", "minute", "second"];

/** @type {Style} */
const AMERICAN = { order: ["month", "day", "year"], mark: "/", pads: false, beforeTime: ", ", halves: ["AM", "PM"] };
/** @type {Style} */
const SWEDISH = { order: DATE, mark: "-", pads: true, beforeTime: " " };
/** A style with `halves` has a 12-hour clock by default. @type {Map<string, Style>} */
const STYLES = new Map(Object.entries({
  "en": AMERICAN,
  "en-US": AMERICAN,
  "en-CA": { order: DATE, mark: "-", pads: true, beforeTime: ", ", halves: ["a.m.", "p.m."] },
  "en-GB": { order: ["day", "month", "year"], mark: "/", pads: true, beforeTime: ", " },
  "sv": SWEDISH,
  "sv-SE": SWEDISH,
}));

/** Of these locales it is only known that they write a time as 09:05:00. */
const SAME_CLOCK = words(`de de-AT de-CH de-DE en-IE fr fr-BE fr-CH fr-FR it it-IT nb nb-NO nl nl-BE nl-NL no pl pl-PL
  pt pt-BR pt-PT ro ro-RO ru ru-RU th th-TH tr tr-TR uk uk-UA vi vi-VN zh zh-CN`);

const WIDTHS = ["numeric", "2-digit"];
const CHOICES = {
  ...Object.fromEntries([...DATE, ...TIME].map((field) => [field, WIDTHS])),
  hour12: [true, false],
  hourCycle: ["h12", "h23"],
  era: ["short"],
  timeZoneName: ["short", "longOffset"],
};
/** The fields that can be asked for together, by their initials. */
const COMBINATIONS = words("ymd, ym, y, m, d, ,hms ,hm ,h ymd,hms ymd,hm");

const FIX = 'use localTime(date, zone) of "semel", or a format in digits for en-US, en-GB, en-CA or sv-SE';

/** @type {(number: number) => string} */
const twoDigits = (number) => String(number).padStart(2, "0");

/**
 * Returns the function that gives the parts of a time's text, or throws if they are not known.
 * @type {(usage: Usage, locale: string, options: Options) => (local: LocalTime) => {type: string, value: unknown}[]}
 */
export function layOut(usage, locale, given) {
  const options = withDefaults(usage, given.dateStyle === "short" ? shortDate(locale, given) : given);
  const [date, time] = [DATE, TIME].map((fields) => fields.filter((field) => options[field]));
  const combination = [date, time].map((fields) => fields.map((field) => field[0]).join("")).join();
  const isPlainClock = combination === ",hms" && SAME_CLOCK.has(locale) && given.hour !== "numeric";
  const style = STYLES.get(locale) ?? (isPlainClock ? SWEDISH : undefined);
  const isTwelve = time.length > 0 && (options.hour12 ?? (options.hourCycle ? options.hourCycle === "h12" : style?.halves));
  const hasExtras = options.era || options.timeZoneName;
  if (
    !style || !isAmong(options, CHOICES) || !COMBINATIONS.has(combination) || (isTwelve && !style.halves) ||
    (hasExtras && (style !== AMERICAN || date.length < 3))
  ) {
    throw unsupported("format a date", locale, given, FIX);
  }

  // A locale's own padding gives way where the fields are asked for in different widths.
  const padsDate = style.pads && date.length > 1 && options.month === (options.day ?? options.month);
  const isMixedTime = options.minute === "2-digit" && options.second !== "numeric";
  const padsHour = options.hour === "2-digit" || (style.halves ? !isTwelve : !isMixedTime);

  return (local) => {
    /** @type {{type: string, value: unknown}[]} */
    const parts = [];
    /** @type {(before: string, type: string, value: unknown) => void} */
    const add = (before, type, value) => {
      if (parts.length > 0) parts.push({ type: "literal", value: before });
      parts.push({ type, value });
    };
    /** @type {Record<string, number>} */
    const numbers = { year: local.year > 0 ? local.year : 1 - local.year, month: local.month, day: local.day };
    for (const field of style.order.filter((field) => options[field])) {
      const isPadded = options[field] === "2-digit" || (field !== "year" && padsDate);
      add(style.mark, field, isPadded ? twoDigits(numbers[field] % 100) : String(numbers[field]));
    }
    if (options.era) add(" ", "era", local.year > 0 ? "AD" : "BC");
    const hour = isTwelve ? local.hour % 12 || 12 : local.hour;
    if (options.hour) add(style.beforeTime, "hour", padsHour ? twoDigits(hour) : String(hour));
    if (options.minute) add(":", "minute", twoDigits(local.minute));
    if (options.second) add(":", "second", twoDigits(local.second));
    if (isTwelve) add("\u202f", "dayPeriod", style.halves?.[local.hour < 12 ? 0 : 1]);
    if (options.timeZoneName) {
      add(time.length > 0 ? " " : ", ", "timeZoneName", options.timeZoneName === "short" ? new ZoneName() : offset(local));
    }
    return parts;
  };
}

/** Adds the fields that a method gives unless it is asked for others. @type {(usage: Usage, options: Options) => Options} */
function withDefaults(usage, options) {
  const [hasDate, hasTime] = [DATE, TIME].map((fields) => fields.some((field) => options[field]));
  const isBare = !hasDate && !hasTime;
  const addsDate = usage === "date" ? !hasDate : usage !== "time" && isBare;
  const addsTime = usage === "time" ? !hasTime : usage === "both" && isBare;
  const fields = [...(addsDate ? DATE : []), ...(addsTime ? TIME : [])];
  return { ...options, ...Object.fromEntries(fields.map((field) => [field, "numeric"])) };
}

/** Spells out the fields that `dateStyle: "short"` stands for. @type {(locale: string, options: Options) => Options} */
function shortDate(locale, options) {
  const year = STYLES.get(locale) === AMERICAN ? "2-digit" : "numeric";
  return { ...options, dateStyle: undefined, year, month: "numeric", day: "numeric" };
}

/** Such as GMT+05:45. @param {LocalTime} local */
function offset({ offsetSeconds }) {
  const clock = new Date(1000 * Math.abs(offsetSeconds)).toISOString().slice(11, 19);
  return `GMT${offsetSeconds < 0 ? "-" : "+"}${clock.replace(/:00$/, "")}`;
}

/** A name such as EST, which is not known. Day.js asks for it with every time, so only its use throws. */
class ZoneName {
  toString() {
    throw unsupported("name a time zone", "en-US", {}, 'use timeZoneName: "longOffset"');
  }

  toJSON() {
    return this.toString();
  }
}
