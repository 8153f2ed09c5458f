// The locale and the options that a call asks for.

/** The first of the locales, in its usual spelling. @param {unknown} locales */
export function localeOf(locales) {
  const tag = String((Array.isArray(locales) ? locales[0] : locales) ?? "default");
  if (tag === "default") return "en-US";
  return tag.length === 5 ? tag.slice(0, 3).toLowerCase() + tag.slice(3).toUpperCase() : tag.toLowerCase();
}

/** Makes a set of the words in a text. @param {string} text */
export function words(text) {
  return new Set(text.trim().split(/\s+/));
}

/**
 * Whether each option that has a value has one of those that are listed for it.
 * @type {(options: object, choices: Record<string, unknown[]>) => boolean}
 */
export function isAmong(options, choices) {
  return Object.entries(options).every(([name, value]) => value === undefined || choices[name]?.includes(value));
}

/**
 * The error for a call whose result would need more of a locale's data. It is no RangeError, which
 * libraries take for a sign that locales work.
 * @type {(action: string, locale: string, options: object, fix: string) => Error}
 */
export function unsupported(action, locale, options, fix) {
  const given = Object.keys(options).length > 0 ? ` with ${JSON.stringify(options)}` : "";
  return new Error(`a handler lacks the locale data to ${action} for ${locale}${given}: ${fix}`);
}
