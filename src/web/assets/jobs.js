// The jobs that are waiting or running.

import { ask } from "./api.js";
import { between, number, span } from "./format.js";
import { badge, empty, jobLink, more, noMatch, small, table } from "./parts.js";

/** @typedef {{id: number, uuid: string, job: string, queue: string, state: string, attempts: number, available_at: string}} Job */

/**
 * @param {{state: string, available_at?: string}} job
 * @param {string} now
 */
export function waiting({ state, available_at = "" }, now) {
  if (state === "delayed") return `due in ${span(between(now, available_at))}`;
  return state === "ready" && span(between(available_at, now));
}

/** @param {import("./api.js").Params} params */
export async function jobs(params) {
  /** @type {import("./api.js").Listing<Job>} */
  const listing = await ask("jobs", params);
  if (!listing.items.length) {
    return [noMatch(params) || empty("No job is waiting", "A job is listed here from its dispatch until it ends.", "claimtag dispatch JOB")];
  }
  return [
    table(listing.items, [
      ["Job", (it) => [jobLink(it), small(it.uuid)], "wide"],
      ["Wait", (it) => waiting(it, listing.now)],
      ["State", (it) => badge(it.state)],
      ["Queue", (it) => it.queue],
      ["Attempts", (it) => number(it.attempts), "number"],
    ]),
    more(listing, "claimtag queue:list"),
  ];
}
