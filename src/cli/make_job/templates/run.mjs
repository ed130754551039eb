// Handles one job, on Node.js 26 or later. An exception, or any exit status but 0, is a failure.
import process from "node:process";
import { text } from "node:stream/consumers";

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

await handle(parse(await text(process.stdin)));
