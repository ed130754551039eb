// One job: where it is, what it carries and what its attempts came to.

import { ask } from "./api.js";
import { element } from "./dom.js";
import { failureButtons } from "./failures.js";
import { localTime, number, span } from "./format.js";
import { attemptTable } from "./history.js";
import { waiting } from "./jobs.js";
import { badge, empty, heading, note, table } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{path: string, rows: string, relations: string[], connection: string | null, state: string, queries: number}} Tag */
/**
 * @typedef {object} Payload
 * @property {number} bytes
 * @property {boolean} encrypted
 * @property {number} tries
 * @property {number[]} backoff
 * @property {number | null} timeout
 * @property {string | null} batch
 * @property {string} args
 * @property {string} context
 * @property {string[]} warnings
 * @property {string[]} chained
 * @property {Tag[]} tags
 */
/**
 * @typedef {object} Job
 * @property {string} state
 * @property {string} now
 * @property {string} [job]
 * @property {string} [queue]
 * @property {string} [available_at]
 * @property {string} [failed_at]
 * @property {string} [error]
 * @property {Payload} [payload]
 * @property {string} [unreadable]
 */

/** @param {Record<string, Child>} values */
function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  const pairs = known.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return element("dl", { class: "card padded" }, ...pairs);
}

/**
 * @param {string} title
 * @param {string | undefined} text
 */
function textSection(title, text) {
  return text && text !== "{}" ? [heading(title), element("pre", { class: "card padded", tabindex: 0 }, text)] : [];
}

/** @param {Payload} payload */
function contents({ encrypted, warnings, tags, args, context }) {
  const tagTable = table(tags, [
    ["Row", (it) => it.rows, "wide"],
    ["Now", (it) => badge(it.state)],
    ["Database", (it) => it.connection],
    ["Queries", (it) => number(it.queries), "number"],
    ["Relations", (it) => it.relations.join(", "), "wide"],
    ["Carried in", (it) => element("code", {}, it.path), "wide"],
  ]);
  const warningList = element("ul", { class: "warn" }, ...warnings.map((text) => element("li", {}, text)));
  return [
    ...(warnings.length ? [heading("Warnings"), element("div", { class: "card padded" }, warningList)] : []),
    ...(tags.length ? [heading("Claim tags"), tagTable] : []),
    ...textSection("Arguments", encrypted ? "They are encrypted, and the dashboard never decrypts." : args),
    ...textSection("Context", context),
  ];
}

/** @param {import("./api.js").Params} params */
export async function job(params) {
  const { uuid } = params;
  /** @type {[Job, import("./history.js").History]} */
  const [found, history] = await Promise.all([ask("job", params), ask("history", { uuid })]);
  const [last] = history.items;
  const [isGone, { payload }] = [found.state === "gone", found];
  if (isGone && !last) {
    return [empty("This job is no longer on the queue", "It has finished or was removed, and the history does not list it.")];
  }
  const name = found.job ?? last.job;
  const endedAs = ["done", "discarded"].includes(last?.outcome) ? last.outcome : "removed";
  return [
    heading(name, found.state === "failed" && failureButtons({ job: name, uuid })),
    facts({
      State: element("span", { id: "state" }, badge(isGone ? endedAs : found.state)),
      Wait: waiting(found, found.now),
      Queue: found.queue ?? last.queue,
      "Failed at": found.failed_at && localTime(found.failed_at),
      Tries: payload && String(payload.tries || "unlimited"),
      Backoff: payload?.backoff.map(span).join(", "),
      Timeout: payload?.timeout ? span(payload.timeout) : null,
      Size: payload && `${number(payload.bytes)} bytes`,
      Batch: payload?.batch,
      "Then runs": payload?.chained.join(" → "),
      UUID: uuid,
    }),
    ...textSection("Error", found.error),
    ...(last ? [heading("Attempts"), attemptTable(history, ["Attempt", (it) => `Attempt ${it.attempt}`])] : []),
    found.unreadable && note(`The payload cannot be shown: ${found.unreadable}`),
    ...(payload ? contents(payload) : []),
  ];
}
