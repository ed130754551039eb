// Usage: graphile-queue.js fill URL COUNT PAYLOAD | drain URL COUNT CONCURRENCY LOCAL_QUEUE_SIZE
import { argv } from "node:process";
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { countJobs, timed } from "./timing.js";

const [action, connectionString, count, ...rest] = argv.slice(2);
const logger = new Logger(() => () => {});

/** @param {string} payload */
async function fill(payload) {
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  await utils.addJobs(Array(Number(count)).fill({ identifier: "ship", payload: JSON.parse(payload) }));
  await utils.release();
}

/**
 * @param {number} concurrentJobs
 * @param {number} size how many jobs to fetch at once; 0 turns batching off
 */
async function drain(concurrentJobs, size) {
  const batching = size ? { localQueue: { size }, completeJobBatchDelay: 0, failJobBatchDelay: 0 } : {};
  const preset = { worker: { connectionString, concurrentJobs, maxPoolSize: 10, ...batching } };
  const runner = await run({ preset, logger, parsedCronItems: [], taskList: { ship() {} } });
  await timed(() => countJobs(Number(count), (onJob) => runner.events.on("job:complete", onJob)));
  await runner.stop();
}

await (action === "fill" ? fill(rest[0]) : drain(Number(rest[0]), Number(rest[1])));
