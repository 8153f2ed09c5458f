// Draws the panels: dead letters, reload errors, the outbox, marked rows, incidents, actions and hosts.
/** @import { Overview, Reason } from "./api.d.ts" */
import { attr, el, facts, show } from "./dom.js";
import { ago, command, counted, duration, message, number, state } from "./format.js";
import { sum } from "./plots.js";

const UNKNOWN = "Unknown while the database does not answer.";

/** @param {Overview} overview */
export function showPanels(overview) {
  showDeadLetters(overview);
  showRefused(overview);
  showOutbox(overview);
  showMarkedRows(overview);
  showIncidents(overview);
  showActions(overview);
  const hosts = overview.status.hosts.map(({ host, pid }) => `${host} (process ${pid})`);
  show("hosts", `Read-only. Served by ${overview.host}. Reporting: ${hosts.join(", ")}.`);
}

/**
 * @param {string} text
 * @param {import("./dom.js").Child} [aside]
 */
function title(text, aside) {
  return el("div.title", el("h2", text), aside && el("span.note", aside));
}

/** @param {Overview} overview */
function showDeadLetters({ dead_letters: reasons, status, now, database_error }) {
  const listed = sum(reasons.map(({ count }) => count));
  const stored = sum(status.groups.map((group) => group.failed?.dead ?? 0));
  const most = Math.max(...reasons.map(({ count }) => count));
  const item = (/** @type {Reason} */ { group, cause, reason, count, newest }) =>
    el(
      "li",
      el("div.count", el("strong", number(count)), attr(el("progress"), { value: count, max: most, "aria-hidden": "true" })),
      el(
        "div",
        el("p.reason", message(reason)),
        el(
          "p.note",
          `${group} · ${cause} · `,
          ago(newest.failed_at, now),
          ` · #${newest.number} · `,
          attr(el("a", "trace the newest"), {
            href: `?${new URLSearchParams({ id: newest.claim_id })}`,
            "data-key": JSON.stringify([group, cause, reason]),
          }),
        ),
      ),
    );
  const none = database_error ? UNKNOWN : "No event is dead.";
  show(
    "dead",
    title("Dead letters by reason", reasons.length > 0 && "Values are hidden"),
    reasons.length ? el("ul.reasons", reasons.map(item)) : el("p.empty", none),
    listed < stored && el("p.empty", "These are the commonest among the newest. ", command("dead", "list"), " has all."),
    reasons.length > 0 && nextSteps(reasons),
  );
}

/** @param {Reason[]} reasons */
function nextSteps(reasons) {
  const [{ group, newest }] = reasons;
  const scope = reasons.every((reason) => reason.group === group) ? ["--group", group] : [];
  return el(
    "p.empty.next",
    ["Fix the cause, then run ", command("dead", "retry", ...scope, "--all"), ". "],
    ["To drop one for good, give its number: ", command("dead", "discard", `#${newest.number}`), "."],
  );
}

/** @param {Overview} overview */
function showRefused({ status }) {
  const all = status.hosts.flatMap(({ host, refused, settings }) => [
    ...Object.entries(refused).map(([file, reason]) => ({ host, file, reason })),
    ...(settings.refused ? [{ host, file: "Settings", reason: `The old ones stay: ${settings.refused}` }] : []),
    ...settings.need_restart.map((name) => ({ host, file: "Settings", reason: `\`${name}\` has changed, which takes a restart.` })),
  ]);
  const alike = Map.groupBy(all, ({ file, reason }) => JSON.stringify([file, reason]));
  const items = [...alike.values()].map((refusals) => {
    const [{ host, file, reason }] = refusals;
    const where = refusals.length > 1 ? counted(refusals.length, "host") : host;
    return el("li", el("p", el("b.bad", file), el("span.note", ` on ${where}`)), el("p.reason", message(reason)));
  });
  show("refused", title("Reload errors"), items.length ? el("ul", items) : el("p.empty", "No plugin file or setting is refused."));
}

/** @param {Overview} overview */
function showOutbox({ status: { outbox, outbox_error, outbox_failure: failure, hosts }, database_error }) {
  if (!outbox) {
    const problem = database_error ? UNKNOWN : outbox_error && `It cannot be read: ${outbox_error}`;
    show("outbox", problem && [title("Outbox"), el("p.empty", problem)]);
    return;
  }
  const waiting = hosts.map(({ relay }) => relay).find((relay) => relay?.state === "waiting");
  const age = outbox.backlog_age_seconds;
  const relay = waiting ? "waiting" : !outbox.leased ? "no relay" : outbox.failed_now ? "failing" : "publishing";
  show(
    "outbox",
    title("Outbox", state(relay)),
    waiting && el("p.remark.waiting", waiting.reason),
    failure && el("p.remark.dead", `Row ${failure.id} has failed: `, message(failure.reason ?? "no reason is stored")),
    facts([
      ["Backlog", counted(outbox.backlog, "row")],
      ["Oldest", age === null ? "–" : duration(age)],
      ["Failed", el(outbox.failed_now ? "b.bad" : "span", number(outbox.failed_now))],
      ["Published", number(outbox.counts.published)],
      ["Republished", number(outbox.counts.republished)],
    ]),
    relay === "no relay" && outbox.backlog > 0 && el("p.empty.next", "To publish it, run ", command("relay"), "."),
    failure && el(
      "p.empty.next",
      ["See ", command("outbox", "failed"), ". Fix the row and run ", command("outbox", "retry", String(failure.id))],
      [", or drop it with ", command("outbox", "discard", String(failure.id)), "."],
    ),
  );
}

/** @param {Overview} overview */
function showMarkedRows({ status }) {
  const items = status.marked_rows.map(({ table, remove_after_seconds: delay, marked, overdue, refused, capped, refusal }) => {
    const count = `${capped ? "over " : ""}${counted(marked, "row")} marked`;
    const removal = delay === null ? "never removed" : `${number(overdue)} overdue · removed after ${duration(delay)}`;
    return el(
      "li",
      el("p", el("b", table), el("span.note", ` ${count} · ${removal}`)),
      refusal && el("p.reason", el("b.bad", `${counted(refused, "row")} cannot be removed: `), message(refusal.reason)),
    );
  });
  show("marked", items.length > 0 && [title("Deleted rows"), el("ul", items)]);
}

/** @param {Overview} overview */
function showIncidents({ status: { incidents }, now }) {
  const items = incidents.map(({ group, message: text, noticed_at }) =>
    el("li", el("p.reason", message(text)), el("p.note", `${group} · `, ago(noticed_at, now))),
  );
  show("incidents", items.length > 0 && [title("Incidents"), el("ul", items)]);
}

/** @param {Overview} overview */
function showActions({ status: { actions }, now }) {
  const items = actions.map(({ command: name, group, detail, actor, started_at, result }) =>
    el(
      "li",
      el("p", el("b", [name, group].filter(Boolean).join(" ")), detail && ` (${detail})`),
      el("p.note", `${actor} · `, ago(started_at, now), ` · ${result ?? "it is running, or was interrupted"}`),
    ),
  );
  show("actions", items.length > 0 && [title("Operators’ actions"), el("ul", items)]);
}
