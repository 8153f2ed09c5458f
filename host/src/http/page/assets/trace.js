// Draws the result of a search for an event id.
/** @import { OutboxEntry, Trace, Traced } from "./api.d.ts" */
import { attr, el, facts, show } from "./dom.js";
import { command, message, state, utc } from "./format.js";

/**
 * @param {string} id
 * @param {(import("./dom.js").Child | Element[])[]} content
 */
export function showSearch(id, ...content) {
  const close = attr(el("a", "Close"), { href: "./" });
  show("trace", el("div.card", el("div.title", el("h2", "Event ", el("code", id)), close), ...content));
}

/** @param {Trace} trace */
export function showTrace({ id, events, more, absent, outbox, outbox_error }) {
  const named = (/** @type {boolean} */ isPruned) =>
    absent.filter(({ pruned, note }) => !note && pruned === isPruned).map(({ group }) => group).join(", ");
  const notes = [
    more && "A group has more matches than are shown. Give an id with all its parts.",
    !events.length && "No group has an outcome for this id. It may be on its way: see the lag below.",
    events.length > 0 && named(false) && `No record in ${named(false)}.`,
    named(true) && `No record in ${named(true)}, where old guard rows have been pruned.`,
    ...absent.map(({ group, note }) => note && `No record in ${group}, but ${note}.`),
    outbox?.length === 0 && "The outbox has no row for it.",
    outbox_error && `The outbox cannot be read: ${outbox_error}`,
  ].filter(Boolean);
  const items = [...events.map((event) => groupOutcome(event, id)), ...(outbox ?? []).map(outboxRow)];
  showSearch(id, items.length > 0 && el("ul", items), notes.length > 0 && el("p.empty", notes.join(" ")));
}

/**
 * @param {Traced} event
 * @param {string} asked
 */
function groupOutcome(event, asked) {
  const { failure, replay } = event;
  const hasFailed = !["applied", "skipped", "processed"].includes(event.outcome);
  const started = replay?.started_at ? `, started ${utc(replay.started_at)}` : "";
  const isWaiting = event.outcome === "waiting";
  const dead = (/** @type {string} */ verb) =>
    failure && command("dead", verb, `#${failure.number}`, ...(isWaiting ? ["--waiting"] : []));
  return el(
    "li",
    el("p.heading", el("span.name", event.group), state(event.outcome)),
    event.conflict && el("p.note", "This record reuses the id with another payload."),
    event.outcome === "processed" && el("p.note", "It was applied or skipped. The guard in Redis keeps no more."),
    event.erased && el("p.note", "Its record’s key has been erased."),
    failure && el(`p.remark.${event.outcome}`, message(failure.reason)),
    facts([
      ["Stored as", event.event_id !== asked && el("code", event.event_id)],
      [hasFailed ? "Failed" : "When", utc(event.at)],
      ["From", [event.source, event.position].filter(Boolean).join(" ")],
      [replay?.forced ? "Run again by the forced replay" : "Replay", replay && `${replay.id}${started}`],
      ["Plugin version", event.plugin_version && el("code", event.plugin_version)],
      ["Repaired", event.repair && el("span", `${utc(event.repair.at)}, with version `, el("code", event.repair.plugin_version))],
      ["Attempts", failure && String(failure.attempts)],
      ["Next try", failure?.retry_at && utc(failure.retry_at)],
      ["In full", dead("show")],
      ["Once the cause is fixed", !isWaiting && dead("retry")],
      ["To drop it", dead("discard")],
    ]),
  );
}

/** @param {OutboxEntry} row */
function outboxRow(row) {
  return el(
    "li",
    el("p.heading", el("span.name", `${row.table}, row ${row.id}`), state(row.status ?? "no status")),
    row.reason && el("p.remark.dead", message(row.reason)),
    facts([
      ["Type", row.event_type],
      ["Created", row.created_at && utc(row.created_at)],
      ["Published", row.published_at && utc(row.published_at)],
    ]),
  );
}
