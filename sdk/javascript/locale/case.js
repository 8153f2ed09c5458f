// Upper and lower case, where the engine's own conversion is not enough.

import { localeOf, unsupported } from "./request.js";

const lowerEachLetter = String.prototype.toLowerCase;
const FINAL_SIGMA = /(?<=\p{Cased}\p{Case_Ignorable}*)Σ(?!\p{Case_Ignorable}*\p{Cased})/gu;

/**
 * The letters that a language converts in a way of its own.
 * @type {Record<"toLowerCase" | "toUpperCase", Record<string, RegExp | undefined>>}
 */
const OWN_WAY = {
  toLowerCase: { tr: /[Iİ]/, az: /[Iİ]/, lt: /[\u0300-\u036fÌÍĨ]/ },
  toUpperCase: { tr: /i/, az: /i/, lt: /\u0307/, el: /[\u0370-\u03ff\u1f00-\u1fff]/, hy: /և/ },
};

/** The engine does not know that a Greek word ends in ς. @this {string} */
export function toLowerCase() {
  const lower = lowerEachLetter.call(this);
  return lower.includes("σ") ? lowerEachLetter.call(String(this).replace(FINAL_SIGMA, "ς")) : lower;
}

/** @type {(text: string, method: "toLowerCase" | "toUpperCase", locales: unknown) => string} */
export function inLocaleCase(text, method, locales) {
  const locale = localeOf(locales);
  const letter = OWN_WAY[method][locale.split("-")[0]]?.exec(text);
  if (letter) throw unsupported(`change the case of "${letter}"`, locale, {}, `replace that letter yourself, and use ${method}()`);
  return text[method]();
}
