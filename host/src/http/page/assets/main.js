// The entry point: it polls the host, and has the other files draw each answer.
/** @import { Overview, Sample } from "./api.d.ts" */
import { attr, byId, el, show } from "./dom.js";
import { message, utc } from "./format.js";
import { showGroups } from "./groups.js";
import { showPanels } from "./panels.js";
import { LONGEST_MS, showPlots } from "./plots.js";
import { showSummary } from "./summary.js";
import { showSearch, showTrace } from "./trace.js";

const POLL_MS = 2000;
/** How long a request may take, which is longer than the host waits for its database. */
const TIMEOUT_MS = 15_000;

const scope = /** @type {HTMLSelectElement} */ (byId("scope"));
/** @type {Sample[]} */
let samples = [];
/** @type {number | null} */
let pointer = null;
/** @type {string | null} */
let answeredAt = null;

/** An answer with an error status, as opposed to no answer. */
class HttpError extends Error {}

/**
 * Fetches JSON from the API. The path is relative, so that a proxy can serve the page under any prefix.
 * @param {string} path
 * @param {Record<string, string>} query
 */
async function ask(path, query) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.ok) return response.json();
  const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
  throw new HttpError(isOurs ? await response.text() : `The answer had the status ${response.status}.`);
}

/**
 * @param {string} pulse
 * @param {[string, string] | null} alarm A heading, and what it means for the rest of the page.
 */
function showHealth(pulse, alarm) {
  byId("pulse").className = `state ${alarm ? "bad" : "good"}`;
  show("pulse", pulse);
  show("alarm", alarm && el("div.alarm", el("strong", alarm[0]), el("p", message(alarm[1]))));
  if (alarm) document.title = `${alarm[0]} · semel`;
}

function drawPlots() {
  showPlots(samples, scope.value, pointer);
}

/** @param {Overview} overview */
function draw(overview) {
  samples.push(...overview.samples);
  const newest = samples.at(-1)?.at ?? 0;
  samples = samples.filter(({ at }) => newest - at <= LONGEST_MS);
  const chosen = scope.value;
  const names = overview.status.groups.map(({ group }) => group);
  show("scope", ["", ...names].map((value) => attr(el("option", value || "All groups"), { value })));
  scope.value = names.includes(chosen) ? chosen : "";

  showSummary(overview);
  drawPlots();
  showGroups(overview, samples);
  showPanels(overview);
  const error = overview.database_error;
  const meaning = `Only this host’s own groups are shown. The cause: ${error}`;
  showHealth(error ? "No database" : "Live", error ? ["The database does not answer", meaning] : null);
  byId("overview").hidden = false;
}

async function refresh() {
  /** @type {Overview | Error} */
  const answer = await ask("overview", { after: String(samples.at(-1)?.at ?? 0) }).catch((error) => error);
  byId("overview").classList.toggle("stale", answer instanceof Error);
  if (answer instanceof Error) {
    const parts = [answer instanceof HttpError && answer.message, answeredAt && `What you see is from ${utc(answeredAt)}.`];
    const heading = answer instanceof HttpError ? "The host is not ready" : "The host does not answer";
    showHealth("No answer", [heading, [...parts, "The page keeps trying."].filter(Boolean).join(" ")]);
  } else {
    answeredAt = answer.now;
    draw(answer);
  }
}

/**
 * Runs a step now, and then again and again. It returns when the first run has ended.
 * @param {() => Promise<void>} step
 */
async function poll(step) {
  try {
    // A tab that nobody looks at costs the database nothing.
    if (!document.hidden) await step();
  } finally {
    setTimeout(poll, POLL_MS, step);
  }
}

/** @param {string} id */
async function search(id) {
  try {
    showTrace(await ask("trace", { id }));
  } catch (error) {
    showSearch(id, el("p.remark.dead", error instanceof HttpError ? error.message : "The host does not answer."));
  }
}

/** Scrolls to where the browser would have, had the page not been empty when it loaded. */
function restoreScroll() {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  const left = navigation?.type === "navigate" ? null : sessionStorage.getItem(location.href);
  if (left !== null) scrollTo(0, Number(left));
  else if (scrollY === 0) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

addEventListener("pagehide", () => sessionStorage.setItem(location.href, String(scrollY)));
scope.addEventListener("change", drawPlots);
for (const type of /** @type {const} */ (["pointermove", "pointerleave"])) {
  byId("plots").addEventListener(type, ({ target, clientX }) => {
    const box = /** @type {Element} */ (target).closest("svg")?.getBoundingClientRect();
    pointer = box ? (clientX - box.left) / box.width : null;
    drawPlots();
  });
}
// The form puts the id in the address, so a trace can be linked to.
const id = new URLSearchParams(location.search).get("id");
if (id) {
  /** @type {HTMLInputElement} */ (byId("event-id")).value = id;
  showSearch(id, el("p.empty", "Looking…"));
}
Promise.all([id && poll(() => search(id)), poll(refresh)]).then(restoreScroll);
