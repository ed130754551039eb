import { performance } from "node:perf_hooks";
import { stdout } from "node:process";

/**
 * Prints how many jobs `work` reports, and in how many seconds. Node's start and the imports are left out.
 * @param {() => number | Promise<number>} work
 */
export async function timed(work) {
  const start = performance.now();
  const jobs = await work();
  stdout.write(`${jobs} ${(performance.now() - start) / 1000}\n`);
}

/**
 * Resolves once the callback that `start` is given has been called `count` times.
 * @param {number} count
 * @param {(onJob: () => void) => void} start
 * @returns {Promise<number>}
 */
export function countJobs(count, start) {
  let seen = 0;
  return new Promise((resolve) =>
    start(() => {
      if (++seen === count) resolve(seen);
    }),
  );
}
