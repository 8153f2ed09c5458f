// `localeCompare`, for the characters whose place in Unicode's default order is listed here.

import { isAmong, localeOf, unsupported } from "./request.js";

const SIGNS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789";
/** Each word is a letter, and then its forms with accents. */
const LETTERS = `aáàâåäã b cç d eéèêë f g h iíìîï j k l m nñ oóòôöõø p q r s t uúùûü v w x yýÿ z
  а б в г д её ж з и й к л м н о п р с т у ф х ц ч ш щ ъ ы ь э ю я`;

const DEFAULT_ORDER = /^(de|en|it|nl|pt|fr(?!-CA))(-[A-Z]{2})?$/;
const DEFAULT_ORDER_OF_ASCII = /^(es|fi|fr|ja|ko|pl|ro|ru|sv|uk|zh)(-[A-Z]{2})?$/;
const CHOICES = { usage: ["sort"], numeric: [true, false], sensitivity: ["base", "accent", "case", "variant"] };

/** @typedef {[letter: number, accent: number, capital: number]} Weights */
/** The weights that each sensitivity looks at, in order. */
const LEVELS = { base: [0], accent: [0, 1], case: [0, 2], variant: [0, 1, 2] };

/** @type {Map<string, Weights>} */
const WEIGHTS = new Map();
[...SIGNS, ...LETTERS.split(/\s+/)].forEach((forms, letter) => {
  [...forms].forEach((form, accent) => WEIGHTS.set(form.toUpperCase(), [letter, accent, 1]).set(form, [letter, accent, 0]));
});

/** A character with the marks that combine with it. */
const UNITS = /[^][\u0300-\u036f\u1100-\u11ff]*/gu;

/** @type {(left: string, right: string, locales: unknown, options?: Intl.CollatorOptions) => number} */
export function compare(left, right, locales, options = {}) {
  if (left === right) return 0;
  const locale = localeOf(locales);
  /** @param {string} what */
  const refuse = (what) => unsupported(`sort ${what}`, locale, options, "compare the strings with < and >, or sort in SQL");
  const isDefault = DEFAULT_ORDER.test(locale);
  if (!(isDefault || DEFAULT_ORDER_OF_ASCII.test(locale)) || !isAmong(options, CHOICES)) throw refuse("text");

  /** @type {(unit: string | undefined, level: number) => number} */
  function weigh(unit, level) {
    if (unit === undefined) return -1;
    const weights = (isDefault || unit < "\x80") && (WEIGHTS.get(unit) ?? hangul(unit));
    if (!weights) throw refuse(JSON.stringify(unit));
    return weights[level];
  }

  const [ours, theirs] = (options.numeric ? withPaddedNumbers(left, right) : [left, right]).map((text) => text.match(UNITS) ?? []);
  for (const level of LEVELS[options.sensitivity ?? "variant"]) {
    for (let at = 0; at < ours.length || at < theirs.length; at++) {
      const difference = ours[at] === theirs[at] ? 0 : weigh(ours[at], level) - weigh(theirs[at], level);
      if (difference !== 0) return Math.sign(difference);
    }
  }
  return 0;
}

/** Korean syllables follow all listed letters, in the order of their codes. @type {(unit: string) => Weights | false} */
function hangul(unit) {
  return /^[가-힣]$/.test(unit) && [unit.charCodeAt(0), 0, 0];
}

/** Pads all numbers to one length, so that their digits sort as their values do. @param {string[]} texts */
function withPaddedNumbers(...texts) {
  const length = Math.max(...texts.map((text) => text.length));
  return texts.map((text) => text.replace(/\d+/g, (digits) => digits.padStart(length, "0")));
}
