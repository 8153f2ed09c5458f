// Draws the plots of rate, duplicates and lag.
/** @import { Activity, Sample } from "./api.d.ts" */
import { attr, el, show } from "./dom.js";
import { duration, number, short, utc } from "./format.js";

/** @typedef {{ at: number, value: number | null }} Point */
/** @typedef {{ name: keyof Activity, title: string, unit: string }} Measure */

export const LONGEST_MS = 10 * 60_000;
const SHORTEST_MS = 60_000;
/** Samples are two seconds apart, so more than this between two is a gap. */
const GAP_MS = 6000;
const [WIDTH, HEIGHT] = [1000, 100];

/** @type {Measure[]} */
const MEASURES = [
  { name: "events", title: "Rate", unit: "events/s" },
  { name: "duplicates", title: "Duplicates", unit: "per second" },
  { name: "lag", title: "Lag", unit: "records behind" },
];

/**
 * Hosts report at their own pace, so a rate is the mean of two samples.
 * @param {Sample[]} samples
 * @param {keyof Activity} name
 * @param {string} group Empty for all groups together.
 * @returns {Point[]}
 */
export function series(samples, name, group) {
  const totals = samples.map((sample) => {
    const chosen = Object.entries(sample.groups).filter(([it]) => !group || it === group);
    const values = chosen.map(([, activity]) => activity[name]).filter((value) => value !== null);
    return values.length ? sum(values) : null;
  });
  // Nothing is known of the time in which the host took no sample, as when it was frozen or restarted.
  const followsGap = (/** @type {number} */ index) =>
    samples[index].seconds * 1000 > GAP_MS || samples[index].at - samples[index - 1]?.at > GAP_MS;
  return samples.map(({ at }, index) => {
    if (followsGap(index)) return { at, value: null };
    if (name === "lag" || totals[index] === null) return { at, value: totals[index] };
    const span = [index > 0 && !followsGap(index - 1) ? index - 1 : index, index + 1];
    const count = sum(totals.slice(...span).map((total) => total ?? 0));
    return { at, value: count / sum(samples.slice(...span).map((sample) => sample.seconds)) };
  });
}

/**
 * @param {Sample[]} samples
 * @param {string} group
 * @param {number | null} pointer How far across a plot the pointer is, from 0 to 1.
 */
export function showPlots(samples, group, pointer) {
  show("plots", MEASURES.map((measure) => plot(measure, series(samples, measure.name, group), pointer)));
}

/** @param {Point[]} points */
export function sparkline(points) {
  return drawing("svg.spark", curve(points, scales(points)));
}

/**
 * @param {Measure} measure
 * @param {Point[]} points
 * @param {number | null} pointer
 */
function plot({ name, title, unit }, points, pointer) {
  const scale = scales(points);
  const pointed = pointer === null ? undefined : points.findLast(({ at }) => scale.x(at) <= pointer * WIDTH);
  const cursor = pointed && attr(el("path.cursor"), { d: `M${scale.x(pointed.at)} 0V${HEIGHT}` });
  const grid = attr(el("path.grid"), { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") });
  return el(
    `figure.card.${name}`,
    el("figcaption", el("h2", title), pointed && el("span.note", utc(pointed.at).slice(11))),
    el("p.reading", el("strong", number((pointed ?? points.at(-1))?.value)), ` ${unit}`),
    el(
      "div.chart",
      drawing("svg", [grid, ...curve(points, scale), cursor]),
      el("div.y", [scale.top, scale.top / 2, 0].map((value) => el("span", short(value)))),
      el("div.x", el("span", `${duration(scale.span / 1000)} ago`), el("span", "now")),
    ),
  );
}

/** @param {Point[]} points */
function scales(points) {
  const end = points.at(-1)?.at ?? 0;
  const minutes = Math.ceil((end - (points[0]?.at ?? 0)) / SHORTEST_MS);
  const span = Math.min(Math.max(minutes, 1) * SHORTEST_MS, LONGEST_MS);
  const most = Math.max(2, ...points.map(({ value }) => value ?? 0));
  const power = 10 ** Math.floor(Math.log10(most));
  const top = power * ([1, 2, 4, 6, 8].find((step) => step * power >= most) ?? 10);
  return {
    span,
    top,
    x: (/** @type {number} */ at) => Math.round(WIDTH * (1 - (end - at) / span)),
    y: (/** @type {number} */ value) => (HEIGHT * (1 - value / top)).toFixed(1),
  };
}

/**
 * Draws a line and the area under it, with a gap wherever the value is unknown.
 * @param {Point[]} points
 * @param {ReturnType<typeof scales>} scale
 */
function curve(points, { x, y }) {
  let [line, area] = ["", ""];
  points.forEach(({ at, value }, index) => {
    if (value === null) return;
    const here = `${x(at)} ${y(value)}`;
    const [starts, ends] = [index - 1, index + 1].map((other) => points[other]?.value == null);
    line += `${starts ? "M" : "L"}${here}`;
    area += `${starts ? `M${x(at)} ${HEIGHT}` : ""}L${here}${ends ? `V${HEIGHT}Z` : ""}`;
  });
  return [attr(el("path.area"), { d: area }), attr(el("path.line"), { d: line })];
}

/**
 * @param {string} spec
 * @param {(Element | undefined)[]} shapes
 */
function drawing(spec, shapes) {
  return attr(el(spec, shapes), { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" });
}

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
