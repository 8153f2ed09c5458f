// `toLocaleString` of a number or a bigint.

import { isAmong, localeOf, unsupported, words } from "./request.js";

/** The locales that write 1,234.5. */
const LIKE_ENGLISH = words("en en-US en-GB en-CA en-AU en-IE en-NZ ja ja-JP ko ko-KR zh zh-CN");
/** Languages that write a whole number from 0 to 999 as English does. */
const SAME_DIGITS = /^(cs|da|de|el|en|es|fi|fr|he|hi|hu|id|it|nb|nl|no|pl|pt|ro|ru|sv|th|tr|uk|vi|zh)(-[A-Z]{2})?$/;

const COUNTS = Array.from({ length: 21 }, (_, count) => count);
const CHOICES = {
  style: ["decimal"],
  useGrouping: [true, false],
  minimumIntegerDigits: COUNTS.slice(1),
  minimumFractionDigits: COUNTS,
  maximumFractionDigits: COUNTS,
};

/** @type {(number: number | bigint, locales: unknown, options?: Intl.NumberFormatOptions) => string} */
export function formatNumber(number, locales, options = {}) {
  const locale = localeOf(locales);
  if (isAmong(options, CHOICES)) {
    const text = inEnglish(number, options);
    if (LIKE_ENGLISH.has(locale) || (SAME_DIGITS.test(locale) && /^\d+$/.test(text))) return text;
  }
  throw unsupported("format this number", locale, options, "use toFixed() or String(), or store the number itself");
}

/** @type {(number: number | bigint, options: Intl.NumberFormatOptions) => string} */
function inEnglish(number, { useGrouping = true, minimumIntegerDigits = 1, minimumFractionDigits: fewest = 0, ...rest }) {
  const most = rest.maximumFractionDigits ?? Math.max(fewest, 3);
  if (most < fewest) throw new RangeError("maximumFractionDigits is less than minimumFractionDigits");
  const sign = number < 0 || Object.is(number, -0) ? "-" : "";
  if (typeof number === "number" && !Number.isFinite(number)) return Number.isNaN(number) ? "NaN" : `${sign}∞`;

  const digits = String(rounded(String(number).replace(/^-/, ""), most)).padStart(most + minimumIntegerDigits, "0");
  const point = digits.length - most;
  const whole = useGrouping ? digits.slice(0, point).replace(/\B(?=(\d{3})+$)/g, ",") : digits.slice(0, point);
  const fraction = digits.slice(point).replace(/0+$/, "").padEnd(fewest, "0");
  return sign + whole + (fraction && `.${fraction}`);
}

/**
 * A number's text times ten to the power of `places`, with a half rounded up. Unlike `toFixed`, this
 * rounds the decimal digits, so 1.005 becomes 1.01.
 * @type {(text: string, places: number) => bigint}
 */
function rounded(text, places) {
  const [mantissa, exponent = 0] = text.split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  const shift = BigInt(Number(exponent) + places + 1 - fraction.length);
  const digits = BigInt(whole + fraction);
  return ((shift < 0n ? digits / 10n ** -shift : digits * 10n ** shift) + 5n) / 10n;
}
