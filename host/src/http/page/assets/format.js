// Formats numbers, times, messages and commands.
import { attr, el } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const FINE = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number | null | undefined} value */
export function number(value) {
  return value == null ? "–" : (value < 10 ? FINE : WHOLE).format(value);
}

/** @param {number} value */
export function short(value) {
  return SHORT.format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/**
 * Formats a time in UTC, as the commands and the logs do.
 * @param {string | number} time
 */
export function utc(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/**
 * @param {string} time
 * @param {string} now The host's time, as the browser's clock may be wrong.
 */
export function ago(time, now) {
  const age = duration((Date.parse(now) - Date.parse(time)) / 1000);
  return attr(el("time", `${age} ago`), { datetime: time, title: utc(time) });
}

/**
 * Sets what a message has in backticks as code.
 * @param {string} text
 */
export function message(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", part) : part));
}

/**
 * Formats a semel command, with each word quoted as a shell needs it.
 * @param {string[]} words
 */
export function command(...words) {
  const quoted = words.map((word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  return el("code.command", ["semel", ...quoted].join(" "));
}

/** @type {Record<string, string>} */
const TONES = {
  running: "good", applied: "good", PUBLISHED: "good", publishing: "good",
  waiting: "warn", PROCESSING: "warn",
  "no relay": "warn",
  failing: "bad", paused: "bad", down: "bad", dead: "bad", FAILED: "bad",
};

/** @param {string} name */
export function state(name) {
  return el(`span.state.${Object.hasOwn(TONES, name) ? TONES[name] : "idle"}`, name);
}
