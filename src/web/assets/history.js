// What became of each attempt.

import { ask } from "./api.js";
import { ago, counted, duration, span } from "./format.js";
import { badge, empty, jobLink, more, noMatch, note, small, table } from "./parts.js";

/**
 * @typedef {object} Attempt
 * @property {string} uuid
 * @property {string} job
 * @property {string} queue
 * @property {number} attempt
 * @property {string} outcome
 * @property {string} ended_at
 * @property {number} wait_seconds
 * @property {number} duration_ms
 * @property {string | null} error
 * @property {string[]} models
 */
/** @typedef {import("./api.js").Listing<Attempt> & {unlisted: number}} History */

const MODELS_SHOWN = 3;

/** @param {Attempt} attempt */
function models({ models }) {
  return models.slice(0, MODELS_SHOWN).join(", ") + (models.length > MODELS_SHOWN ? ", …" : "");
}

/**
 * @param {History} history
 * @param {[label: string, name: (attempt: Attempt) => import("./dom.js").Child]} first
 */
export function attemptTable({ items, now }, [label, name]) {
  return table(items, [
    [label, (it) => [name(it), it.error && small(it.error)], "wide"],
    ["Outcome", (it) => badge(it.outcome)],
    ["Waited", (it) => span(it.wait_seconds), "number"],
    ["Took", (it) => duration(it.duration_ms), "number"],
    ["Rows", models],
    ["Queue", (it) => it.queue],
    ["Ended", (it) => ago(it.ended_at, now)],
  ]);
}

/** @param {import("./api.js").Params} params */
export async function history(params) {
  /** @type {History} */
  const listing = await ask("history", params);
  const advice = "Claimtag’s workers record each attempt here. Artisan’s do not.";
  return [
    listing.unlisted > 0 && note(`Counted in this time but not listed: ${counted(listing.unlisted, "very fast attempt")}.`),
    listing.items.length
      ? attemptTable(listing, ["Job", jobLink])
      : noMatch(params) || empty("No attempts yet", advice, "claimtag queue:work"),
    more(listing, "claimtag queue:history --limit=0"),
  ];
}
