// The workers of this connection.

import { ask } from "./api.js";
import { ago, number } from "./format.js";
import { badge, empty, small, table } from "./parts.js";

/**
 * @typedef {object} Worker
 * @property {string} name
 * @property {string} host
 * @property {number} pid
 * @property {string} queues
 * @property {number} slots
 * @property {unknown[]} jobs
 * @property {string} started_at
 * @property {string} seen_at
 * @property {boolean} is_gone
 */

/** @param {Worker} worker */
function state({ is_gone, jobs }) {
  if (is_gone) return "gone";
  return jobs.length ? "working" : "idle";
}

export async function workers() {
  /** @type {{items: Worker[], now: string}} */
  const { items, now } = await ask("workers");
  if (!items.length) {
    return [empty("No claimtag worker is running", "Artisan’s workers leave no record, so they are not listed.", "claimtag queue:work")];
  }
  return [
    table(items, [
      ["Worker", (it) => [it.name, small(`process ${it.pid} on ${it.host}`)], "wide"],
      ["Queues", (it) => it.queues.replaceAll(",", ", "), "wide"],
      ["State", (it) => badge(state(it))],
      ["Jobs held", (it) => number(it.jobs.length), "number"],
      ["Slots", (it) => number(it.slots), "number"],
      ["Started", (it) => ago(it.started_at, now)],
      ["Last seen", (it) => ago(it.seen_at, now)],
    ]),
  ];
}
