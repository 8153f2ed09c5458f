// Draws the headline and the tab's title, which name whatever needs an operator.
/** @import { GroupStatus, OutboxStatus, Overview, Status } from "./api.d.ts" */
import { attr, el, show } from "./dom.js";
import { counted, duration } from "./format.js";
import { sum } from "./plots.js";

/** How old a pending outbox row may be, in seconds, with a relay and without one. */
const [LATE_WITH_RELAY, LATE_WITHOUT_RELAY] = [300, 60];

/** @param {Overview} overview */
export function showSummary({ status }) {
  const { groups, hosts } = status;
  const trouble = [...groupTrouble(groups), ...deployTrouble(status), ...outboxTrouble(status.outbox)].join(", ");
  const running = groups.filter((group) => group.state === "running").length;
  const calm = running ? `${counted(running, "group")} ${running === 1 ? "is" : "are"} running` : "No group is running";
  const dead = sum(groups.map((group) => group.failed?.dead ?? 0));
  const capped = groups.some((group) => group.failed?.capped);
  const conflicts = sum(groups.map((group) => group.conflicts));
  const refused = refusedFiles(status).length;
  const link = (/** @type {string} */ href, /** @type {string} */ text) => [" · ", attr(el("a.bad", text), { href })];
  const notes = el(
    "p.note",
    counted(hosts.length, "host"),
    dead > 0 && link("#dead", `${capped ? "at least " : ""}${counted(dead, "dead letter")}`),
    conflicts > 0 && link("#groups", counted(conflicts, "id conflict")),
    refused > 0 && link("#refused", counted(refused, "reload error")),
  );
  show("summary", el("h1", trouble || calm), notes);
  document.title = trouble ? `${trouble} · semel` : "semel";
}

/** @param {GroupStatus[]} groups */
function groupTrouble(groups) {
  const stateOf = (/** @type {GroupStatus} */ group) => (group.is_refused ? "stopped by a refused plugin" : group.state);
  return ["down", "stopped by a refused plugin", "paused", "waiting"].flatMap((name) => {
    const [first, ...others] = groups.filter((group) => stateOf(group) === name);
    if (!first) return [];
    return others.length ? `${others.length + 1} groups are ${name}` : `${first.group} is ${name}`;
  });
}

/** @param {Status} status */
function refusedFiles({ hosts }) {
  return [...new Set(hosts.flatMap((host) => Object.keys(host.refused)))];
}

/**
 * Names the refusals that no group's state explains. A file of which an older version runs is only a note.
 * @param {Status} status
 */
function deployTrouble(status) {
  const explains = (/** @type {string} */ file) =>
    status.groups.some((it) => (it.hosts > 0 || it.is_refused) && [it.plugin, `[groups.${it.group}]`].includes(file));
  const files = refusedFiles(status).filter((file) => !explains(file));
  return [
    ...(files.length ? [`${counted(files.length, "plugin")} cannot run`] : []),
    ...(status.hosts.some((host) => host.settings.refused) ? ["new settings are refused"] : []),
  ];
}

/** @param {OutboxStatus | null} outbox */
function outboxTrouble(outbox) {
  if (!outbox) return [];
  const { failed_now: failed, leased } = outbox;
  const age = outbox.backlog_age_seconds ?? 0;
  const isLate = age > (leased ? LATE_WITH_RELAY : LATE_WITHOUT_RELAY);
  return [
    ...(isLate ? [`the outbox is ${duration(age)} behind${leased ? "" : " and has no relay"}`] : []),
    ...(failed ? [`${counted(failed, "outbox row")} ${failed === 1 ? "has" : "have"} failed`] : []),
  ];
}
