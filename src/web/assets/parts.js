// What several pages are made of.

import { address, queryString, route, site } from "./api.js";
import { element } from "./dom.js";
import { shortName } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Params } from "./api.js" */
/**
 * @template Row
 * @typedef {[label: string, cell: (row: Row) => Child | Child[], kind?: "wide" | "number"]} Column
 */

const MOST_LISTED = 1000;
const TONES = {
  good: ["done", "found", "succeeded"],
  busy: ["running", "working"],
  warn: ["paused", "retried", "released", "put_back", "discarded", "trashed", "partial", "cancelled", "read-only"],
  bad: ["failed", "lost", "crashed", "missing", "expired", "gone"],
};

/** @param {string} state */
export function tone(state) {
  return Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? "dim";
}

/** @param {string} state */
export function badge(state) {
  return element("span", { class: `badge ${tone(state)}` }, state.replace("_", " "));
}

/** @param {Child[]} children */
export function small(...children) {
  return element("small", {}, ...children);
}

/** @param {Child[]} children */
export function note(...children) {
  return element("p", { class: "note" }, ...children);
}

/**
 * @param {string} text
 * @param {Child[]} beside
 */
export function heading(text, ...beside) {
  return element("div", { class: "heading" }, element("h2", {}, text), ...beside);
}

/**
 * @param {string} text
 * @param {string} page
 * @param {Params} params
 */
export function link(text, page, params = {}) {
  return element("a", { href: address(page, params) }, text);
}

/** @param {{job: string, uuid: string, id?: number}} job */
export function jobLink({ job, uuid, id }) {
  return link(shortName(job), "job", { uuid, id: String(id ?? "") });
}

/**
 * A button that changes something, after asking `question` if there is one.
 * @param {string} label
 * @param {"retry" | "forget" | "pause" | "resume"} action
 * @param {Params} params
 * @param {string} [question]
 */
export function button(label, action, params, question) {
  return element("button", { "data-action": action, "data-target": queryString(params), "data-question": question }, label);
}

/** @param {Child[]} buttons */
export function actions(...buttons) {
  return !site.read_only && element("div", { class: "actions" }, ...buttons);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function table(rows, columns) {
  const head = columns.map(([label, , kind]) => element("th", { scope: "col", class: kind }, label));
  const body = rows.map((row) => {
    const cells = columns.map(([label, cell, kind]) => element("td", { class: kind, "data-label": label }, ...[cell(row)].flat()));
    return element("tr", {}, ...cells);
  });
  return element("table", { class: "card" }, element("thead", {}, element("tr", {}, ...head)), element("tbody", {}, ...body));
}

/**
 * @param {string} title
 * @param {string} advice
 * @param {string} [command]
 */
export function empty(title, advice, command) {
  const parts = [element("h2", {}, title), element("p", {}, advice), command && element("code", {}, command)];
  return element("div", { class: "card empty" }, ...parts);
}

/**
 * Says that a filter is to blame for an empty list, if one may be.
 * @param {Params} params
 */
export function noMatch(params) {
  const isFiltered = ["job", "queue", "model", "error", "class"].some((name) => params[name]);
  return isFiltered && empty("Nothing matches", "Widen the search, or clear it to see everything.");
}

/**
 * @param {{items: unknown[], has_more: boolean}} listing
 * @param {string} command The command that lists them all.
 */
export function more({ items, has_more }, command) {
  const { page, params } = route();
  const longer = link("Show more", page, { ...params, limit: String(items.length * 4) });
  const rest = items.length < MOST_LISTED ? [longer] : [element("code", {}, command), " lists all."];
  return has_more && note(`These are the first ${items.length}. `, ...rest);
}
