// Draws the headline and the table of groups.
/** @import { GroupStatus, Overview, Sample } from "./api.d.ts" */
import { attr, el, show } from "./dom.js";
import { ago, command, counted, message, number, state } from "./format.js";
import { series, sparkline, sum } from "./plots.js";

const COLUMNS = ["Rate", "Lag", "Applied", "Duplicate", "Skipped", "Waiting", "Dead"];
const WORST_FIRST = ["down", "paused", "waiting", "running", "stopped"];

/** @param {Overview} overview */
export function showSummary({ status: { groups, hosts } }) {
  const among = (/** @type {string} */ name) => groups.filter((group) => group.state === name);
  const troubled = ["down", "paused", "waiting"].filter((name) => among(name).length);
  const trouble = troubled.map((name) => {
    const [first, ...others] = among(name);
    return others.length ? `${others.length + 1} groups are ${name}` : `${first.group} is ${name}`;
  });
  const running = among("running").length;
  const calm = running ? `${counted(running, "group")} ${running === 1 ? "is" : "are"} running` : "No group is running";
  const dead = sum(groups.map((group) => group.failed?.dead ?? 0));
  const capped = groups.some((group) => group.failed?.capped);
  const refused = new Set(hosts.flatMap((host) => Object.keys(host.refused))).size;
  const link = (/** @type {string} */ href, /** @type {string} */ text) => [" · ", attr(el("a.bad", text), { href })];
  const notes = el(
    "p.note",
    counted(hosts.length, "host"),
    dead > 0 && link("#dead", `${capped ? "at least " : ""}${counted(dead, "dead letter")}`),
    refused > 0 && link("#refused", counted(refused, "reload error")),
  );
  show("summary", el("h1", trouble.join(", ") || calm), notes);
  document.title = trouble.length ? `${trouble.join(", ")} · semel` : "semel";
}

/**
 * @param {Overview} overview
 * @param {Sample[]} samples
 */
export function showGroups({ status, now }, samples) {
  const rank = (/** @type {GroupStatus} */ group) => WORST_FIRST.indexOf(group.state);
  const groups = status.groups.toSorted((one, other) => rank(one) - rank(other));
  const head = el("tr", el("th", "Group"), el("th", "State"), COLUMNS.map((name) => el("th.number", name)));
  show(
    "groups",
    el("div.title", el("h2", "Groups"), el("span.note", "Waiting and dead are stored now; the rest count from each host’s start")),
    groups.length
      ? el("table", el("thead", head), groups.map((group) => rows(group, samples, now)))
      : el("p.empty", "No group yet. Drop a component into the plugins folder."),
  );
}

/**
 * @param {GroupStatus} group
 * @param {Sample[]} samples
 * @param {string} now
 */
function rows(group, samples, now) {
  const rate = series(samples, "events", group.group);
  const outcome = (/** @type {string} */ name) => number(group.hosts ? group.outcomes[name] : null);
  const stored = (/** @type {"waiting" | "dead"} */ name, /** @type {string} */ tone) => {
    const { failed } = group;
    if (!failed?.[name]) return number(failed?.[name]);
    const isCapped = failed.capped && failed[name] === Math.max(failed.waiting, failed.dead);
    return el(`b.${tone}`, number(failed[name]), isCapped && "+");
  };
  const cells = [
    el("span.rate", sparkline(rate), group.hosts ? `${number(rate.at(-1)?.value)}/s` : "–"),
    number(group.lag),
    outcome("applied"),
    attr(el("span", outcome("duplicate")), {
      title: Object.entries(group.duplicates).map(([cause, count]) => `${number(count)} ${cause}`).join(", "),
    }),
    outcome("skipped"),
    stored("waiting", "warn"),
    stored("dead", "bad"),
  ];
  const plugin = [group.plugin, group.versions.join(", ")].filter(Boolean).join(" · ");
  const { reason, last_error: error } = group;
  const remark = reason
    ? el(`p.remark.${group.state}`, message(reason))
    : error && el("p.note", "Last error ", ago(error.at, now), " · ", message(error.message));
  const next = group.state === "paused" && el(
    "p.note.next",
    ["Fix the cause, and deploy a new plugin or run ", command("resume", group.group), ". "],
    ["Then run ", command("dead", "retry", "--group", group.group, "--all"), "."],
  );
  return el(
    "tbody",
    el(
      "tr",
      attr(el("th", el("span.name", group.group), el("span.note", plugin)), { scope: "row" }),
      el("td", state(group.state)),
      cells.map((cell, index) => attr(el("td.number", cell), { "data-name": COLUMNS[index] })),
    ),
    remark && el("tr", attr(el("td.wide", remark, next), { colspan: COLUMNS.length + 2 })),
  );
}
