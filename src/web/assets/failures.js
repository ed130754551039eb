// Failed jobs, by cause and one by one.

import { ask } from "./api.js";
import { counted, localTime, number, shortName } from "./format.js";
import { actions, button, empty, heading, jobLink, link, more, noMatch, note, small, table } from "./parts.js";

/** @import { Listing, Params } from "./api.js" */
/** @typedef {{uuid: string, job: string, queue: string, error: string, failed_at: string}} Failure */
/** @typedef {{class: string, cause: string, count: number, failed_at: string, from: number, to: number}} Cause */

/** @param {{job: string, uuid: string}} failure */
export function failureButtons({ job, uuid }) {
  const question = `Forget ${shortName(job)} ${uuid}? This cannot be undone.`;
  return actions(button("Retry", "retry", { uuid }), button("Forget", "forget", { uuid }, question));
}

/**
 * What selects exactly the jobs that were counted.
 * @param {Cause} group
 * @param {Params} params
 */
function members(group, params) {
  return { ...params, class: group.class, cause: group.cause, from: String(group.from), to: String(group.to) };
}

/**
 * @param {Cause} group
 * @param {Params} params
 */
function groupButtons(group, params) {
  const what = `${counted(group.count, `${shortName(group.class)} job`)} that failed with “${group.cause}”?`;
  return actions(
    button("Retry all", "retry", members(group, params), `Retry ${what}`),
    button("Forget all", "forget", members(group, params), `Forget ${what} This cannot be undone.`),
  );
}

/** @param {Params} params */
async function causes(params) {
  /** @type {Listing<Cause> & {only_newest: number | null}} */
  const listing = await ask("causes", params);
  const { only_newest: newest } = listing;
  return [
    heading("By cause"),
    table(listing.items, [
      ["Cause", (it) => [link(it.cause || "(no message)", "failures", members(it, params)), small(shortName(it.class))], "wide"],
      ["Jobs", (it) => number(it.count), "number"],
      ["Latest", (it) => localTime(it.failed_at)],
      ["", (it) => groupButtons(it, params)],
    ]),
    newest !== null && note(`Only the newest ${number(newest)} are grouped. `, link("Group all", "failures", { ...params, all: "1" })),
    more(listing, "claimtag queue:failed --group"),
  ];
}

/** @param {Params} params */
export async function failures(params) {
  /** @type {Listing<Failure>} */
  const listing = await ask("failed", params);
  const back = params.class && link("All causes", "failures");
  if (!listing.items.length) {
    return [noMatch(params) || empty("No failed jobs", "A job that runs out of tries is kept here, to be retried or forgotten."), back];
  }
  return [
    ...(back ? [] : await causes(params)),
    heading(back ? params.cause : "Newest first", back),
    table(listing.items, [
      ["Job", (it) => [jobLink(it), small(it.error)], "wide"],
      ["Queue", (it) => it.queue],
      ["Failed at", (it) => localTime(it.failed_at)],
      ["", failureButtons],
    ]),
    more(listing, "claimtag queue:failed"),
  ];
}
