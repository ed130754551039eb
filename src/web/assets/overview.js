// The charts, and a row for each queue.

import { ask } from "./api.js";
import { chart } from "./chart.js";
import { element } from "./dom.js";
import { ago, between, counted, number, span } from "./format.js";
import { actions, badge, button, heading, link, note, table } from "./parts.js";

/**
 * @typedef {object} Queue
 * @property {string} queue
 * @property {number} size
 * @property {number} pending
 * @property {number} delayed
 * @property {number} reserved
 * @property {number} failed
 * @property {number} per_minute
 * @property {number | null} wait_seconds
 * @property {number | null} drain_seconds
 * @property {boolean} paused
 * @property {number} workers
 */
/** @typedef {{start: string, step: number, wait: number[], finished: number[], errors: number[]}} Trend */

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);
const none = () => element("span", { class: "dim" }, "–");

/**
 * @param {Queue[]} queues The longest wait first.
 * @param {Trend} trend
 */
function charts(queues, trend) {
  const [{ wait_seconds: wait, queue }] = queues;
  const waits = chart(trend, {
    title: "Longest wait",
    figure: span(wait ?? 0),
    caption: wait === null ? "no job is waiting" : `on ${queue}`,
    tone: "warn",
    values: trend.wait,
    format: span,
  });
  const throughput = chart(trend, {
    title: "Throughput",
    figure: number(sum(queues.map((it) => it.per_minute))),
    caption: "jobs a minute, by claimtag’s workers",
    tone: "busy",
    values: trend.finished.map((count) => (count * 60) / trend.step),
    format: (value) => `${number(value)}/min`,
  });
  const failures = chart(trend, {
    title: "Failures",
    figure: number(sum(trend.errors)),
    caption: "failed attempts in 15 minutes",
    tone: "bad",
    values: trend.errors,
    format: number,
  });
  return element("div", { class: "charts" }, waits, throughput, failures);
}

/** @param {Queue} queue */
function drainTime({ drain_seconds: seconds }) {
  if (seconds === null) return element("span", { class: "dim" }, "unknown");
  return seconds ? span(seconds) : none();
}

/**
 * @param {boolean} isPaused
 * @param {string} suffix
 * @param {import("./api.js").Params} target
 */
function pauseButton(isPaused, suffix, target) {
  return actions(isPaused ? button(`Resume${suffix}`, "resume", target) : button(`Pause${suffix}`, "pause", target));
}

export async function overview() {
  /** @type {{queues: Queue[], trend: Trend, all_paused: boolean, counted_at: string, now: string}} */
  const { queues, trend, all_paused, counted_at, now } = await ask("overview");
  const unserved = queues.filter((it) => it.pending && !it.workers);
  const isUnused = queues.every((it) => !it.size && !it.failed && !it.per_minute);
  return [
    charts(queues, trend),
    heading("Queues", pauseButton(all_paused, " all", { all: "1" })),
    table(queues, [
      ["Queue", (it) => [link(it.queue, "jobs", { queue: it.queue }), " ", it.paused && badge("paused")], "wide"],
      ["Longest wait", (it) => (it.wait_seconds === null ? none() : element("strong", {}, span(it.wait_seconds))), "number"],
      ["Ready", (it) => number(it.pending), "number"],
      ["Delayed", (it) => number(it.delayed), "number"],
      ["Running", (it) => number(it.reserved), "number"],
      ["Failed", (it) => (it.failed ? link(number(it.failed), "failures", { queue: it.queue }) : "0"), "number"],
      ["Per minute", (it) => number(it.per_minute), "number"],
      ["Drains in", drainTime, "number"],
      ["Workers", (it) => number(it.workers), "number"],
      ["", (it) => !all_paused && pauseButton(it.paused, "", { queue: it.queue })],
    ]),
    isUnused && note("All is quiet. Jobs appear here as they are dispatched: ", element("code", {}, "claimtag dispatch JOB")),
    unserved.length > 0 &&
      note(
        `No claimtag worker serves ${counted(unserved.length, "queue")} with ready jobs. Unless artisan does, start one: `,
        element("code", {}, "claimtag queue:work --queue='*'"),
      ),
    between(counted_at, now) > 2 && note(`Counted ${ago(counted_at, now)}. Long queues are counted less often, to spare the workers.`),
  ];
}
