// Handles jobs one after another, on Node.js 26 or later. An exception fails the job, not the process.
import { writeSync } from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";

/** @typedef {{ uuid: string, job: string, attempt: number, args: Record<string, any> }} Job */

/** @param {Job} job */
async function handle(job) {
  console.log(`running ${job.job} with ${stringify(job.args)}`);
}

/**
 * A whole number beyond 2^53, such as a large id, becomes a BigInt, since a Number would round it.
 * @param {string} line
 * @returns {Job}
 */
function parse(line) {
  return JSON.parse(line, (_key, value, { source = "" } = {}) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
  );
}

/** @param {unknown} value */
function stringify(value) {
  return JSON.stringify(value, (_key, it) => (typeof it === "bigint" ? JSON.rawJSON(String(it)) : it));
}

for await (const line of createInterface({ input: process.stdin })) {
  const job = parse(line);
  // Other statuses: "fail" (no retry), and "release" with "after" in seconds.
  const reply = await handle(job).then(
    () => ({ status: "done" }),
    (error) => {
      console.error(error);
      return { status: "error", message: String(error) };
    },
  );
  writeSync(3, JSON.stringify({ uuid: job.uuid, ...reply }) + "\n");
}
