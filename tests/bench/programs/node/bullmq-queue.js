// Usage: bullmq-queue.js fill URL PREFIX COUNT PAYLOAD | drain URL PREFIX COUNT CONCURRENCY
import { argv } from "node:process";
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { countJobs, timed } from "./timing.js";

const FILL_CHUNK = 1000;

const [action, url, prefix, countText, setting] = argv.slice(2);
const count = Number(countText);
const connection = new Redis(url, { maxRetriesPerRequest: null });

if (action === "fill") {
  const queue = new Queue("default", { connection, prefix });
  const job = { name: "ship", data: JSON.parse(setting), opts: { removeOnComplete: true } };
  for (let left = count; left > 0; left -= FILL_CHUNK) {
    await queue.addBulk(Array(Math.min(left, FILL_CHUNK)).fill(job));
  }
  await queue.close();
} else {
  const options = { connection, prefix, concurrency: Number(setting), autorun: false };
  const worker = new Worker("default", async () => {}, options);
  await worker.waitUntilReady();
  await timed(() => countJobs(count, (onJob) => worker.on("completed", onJob).run()));
  await worker.close();
}
await connection.quit();
