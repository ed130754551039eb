// Handles jobs one after another. An exception fails the job, not the process.
import { writeSync } from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";

/** @typedef {{ uuid: string, job: string, attempt: number, args: Record<string, any> }} Job */

/** @param {Job} job */
async function handle(job) {
  console.log(`running ${job.job} with ${JSON.stringify(job.args)}`);
}

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {Job} */
  const job = JSON.parse(line);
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
