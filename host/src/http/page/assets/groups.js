// Draws the table of groups.
/** @import { GroupStatus, Overview, Sample } from "./api.d.ts" */
import { attr, el, show } from "./dom.js";
import { ago, command, message, number, state } from "./format.js";
import { series, sparkline } from "./plots.js";

const COLUMNS = ["Rate", "Lag", "Applied", "Duplicate", "Skipped", "Waiting", "Dead", "Conflicts", "Stored now"];
const WORST_FIRST = ["down", "paused", "waiting", "running", "stopped"];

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
    el("div.title", el("h2", "Groups"), el("span.note", "Outcomes and conflicts are counted since each host started")),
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
    if (!failed?.[name]) return null;
    const isCapped = failed.capped && failed[name] === Math.max(failed.waiting, failed.dead);
    return el(`b.${tone}`, `${number(failed[name])}${isCapped ? "+" : ""} ${name}`);
  };
  const storedNow = [stored("waiting", "warn"), stored("dead", "bad")].filter(Boolean);
  const cells = [
    el("span.rate", sparkline(rate), group.hosts ? `${number(rate.at(-1)?.value)}/s` : "–"),
    number(group.lag),
    outcome("applied"),
    attr(el("span", outcome("duplicate")), {
      title: Object.entries(group.duplicates).map(([cause, count]) => `${number(count)} ${cause}`).join(", "),
    }),
    outcome("skipped"),
    outcome("waiting"),
    outcome("dead"),
    group.conflicts ? el("b.bad", number(group.conflicts)) : number(group.hosts ? 0 : null),
    storedNow.length ? el("span.stored", storedNow) : number(group.failed && 0),
  ];
  const plugin = [group.plugin, group.versions.join(", ")].filter(Boolean).join(" · ");
  const { reason, last_error: error } = group;
  const remark = reason
    ? el(`p.remark.${group.state}`, message(reason))
    : error && el("p.note", "Last error ", ago(error.at, now), " · ", message(error.message));
  const differing = group.differing_settings.map(({ setting, hosts }) =>
    el("p.remark.waiting", el("code", setting), ` differs between ${hosts.map((alike) => alike.join(", ")).join(" and ")}.`),
  );
  const next = nextStep(group);
  const remarks = [remark, ...differing, next && el("p.note.next", next)].filter(Boolean);
  return el(
    "tbody",
    el(
      "tr",
      attr(el("th", el("span.name", group.group), el("span.note", plugin)), { scope: "row" }),
      el("td", state(group.state)),
      cells.map((cell, index) => attr(el("td.number", cell), { "data-name": COLUMNS[index] })),
    ),
    remarks.length > 0 && el("tr", attr(el("td.wide", remarks), { colspan: COLUMNS.length + 2 })),
  );
}

/** @param {GroupStatus} group */
function nextStep({ group, state: name, pause, hosts, is_refused }) {
  if (pause) {
    const who = hosts ? "" : `${pause.actor} has paused it${pause.detail ? `: ${pause.detail}` : ""}. `;
    return [who, "To end the pause, run ", command(pause.command === "pause" ? "resume" : pause.command, group), "."];
  }
  if (name === "paused") {
    return [
      ...["Fix the cause, and deploy a new plugin or run ", command("resume", group), ". "],
      ...["Then run ", command("dead", "retry", "--group", group, "--all"), "."],
    ];
  }
  return name === "stopped" && !is_refused && ["If it is gone for good, run ", command("retire", group), "."];
}
