// Handles one job. An exception, or any exit status but 0, is a failure.
import process from "node:process";
import { json } from "node:stream/consumers";

/** @typedef {{ uuid: string, job: string, attempt: number, args: Record<string, any> }} Job */

/** @param {Job} job */
async function handle(job) {
  console.log(`running ${job.job} with ${JSON.stringify(job.args)}`);
}

await handle(/** @type {Job} */ (await json(process.stdin)));
