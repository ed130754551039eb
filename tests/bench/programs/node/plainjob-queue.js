// Usage: plainjob-queue.js fill DATABASE COUNT PAYLOAD | drain DATABASE COUNT
import { argv, exit } from "node:process";
import Database from "better-sqlite3";
import { better, defineQueue, defineWorker } from "plainjob";
import { countJobs, timed } from "./timing.js";

const [action, path, count, payload] = argv.slice(2);
const ignore = () => {};
const logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };
const queue = defineQueue({ connection: better(new Database(path)), logger });

if (action === "fill") {
  const jobs = Array(Number(count)).fill(JSON.parse(payload));
  await timed(() => {
    const { ids } = queue.addMany("ship", jobs);
    // Its commits don't fsync: the jobs are durable only after the checkpoint on closing.
    queue.close();
    return ids.length;
  });
} else {
  await timed(() =>
    countJobs(Number(count), (onCompleted) => defineWorker("ship", ignore, { queue, logger, onCompleted }).start()),
  );
  exit();
}
