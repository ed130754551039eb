// Batches and how far they have come.

import { ask } from "./api.js";
import { element } from "./dom.js";
import { ago, number } from "./format.js";
import { badge, empty, more, small, table, tone } from "./parts.js";

/** @typedef {{id: string, name: string, status: string, total: number, pending: number, failed: number, created_at: string}} Batch */

/** @param {Batch} batch */
function progress({ total, pending, status }) {
  const text = `${number(total - pending)} of ${number(total)} done`;
  return [element("progress", { max: total || 1, value: total - pending, class: tone(status), "aria-label": text }), small(text)];
}

/** @param {import("./api.js").Params} params */
export async function batches(params) {
  /** @type {import("./api.js").Listing<Batch>} */
  const listing = await ask("batches", params);
  if (!listing.items.length) {
    const command = "claimtag dispatch JOB --from FILE --batch NAME";
    return [empty("No batches", "A batch tracks many jobs as one, and can run another job when they end.", command)];
  }
  return [
    table(listing.items, [
      ["Batch", (it) => [it.name || "(unnamed)", small(it.id)], "wide"],
      ["Progress", progress],
      ["State", (it) => badge(it.status)],
      ["Failed", (it) => number(it.failed), "number"],
      ["Started", (it) => ago(it.created_at, listing.now)],
    ]),
    more(listing, "claimtag batch:list"),
  ];
}
