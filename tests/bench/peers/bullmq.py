"""BullMQ, a Node library on Redis."""

from functools import partial

from harness.bench import Bench, Sides
from harness.databases import Redis
from harness.errors import expect
from harness.process import output
from harness.workload import PEER_PAYLOAD
from peers.install import node_folder, node_version
from peers.self_timed import reported_rate

CONCURRENCIES = (64, 256)


class Bullmq:
    def __init__(self, bench: Bench, server: Redis) -> None:
        self._server = server
        self._script = node_folder(bench.peers) / "bullmq-queue.js"
        bench.settings["BullMQ"] = (
            f"{node_version(bench.peers, 'bullmq')}; as durable as the server; removeOnComplete; "
            f"batched with the best concurrency of {', '.join(map(str, CONCURRENCIES))}"
        )

    def drain_rate(self, jobs: int, concurrency: int = 1) -> float:
        with self._server.throwaway() as redis:
            queue = [redis.url, redis.prefix.removesuffix(":")]
            output(["node", self._script, "fill", *queue, jobs, PEER_PAYLOAD])
            rate = reported_rate(["node", self._script, "drain", *queue, jobs, concurrency], jobs)
            expect("jobs left in BullMQ", redis.call("keys", f"{redis.prefix}default:[0-9]*"), "")
            return rate

    def batched_drains(self, jobs: int) -> Sides:
        return {f"BullMQ, concurrency {level}": partial(self.drain_rate, jobs, level) for level in CONCURRENCIES}
