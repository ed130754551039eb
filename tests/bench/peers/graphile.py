"""graphile-worker, a Node library on PostgreSQL."""

from functools import partial

from harness.bench import Bench, Sides
from harness.databases import Postgres
from harness.errors import expect
from harness.process import output
from harness.workload import PEER_PAYLOAD
from peers.install import node_folder, node_version
from peers.self_timed import reported_rate

# Concurrency and local queue size.
BATCHINGS = ((24, 500), (24, 2000))
JOBS = "graphile_worker._private_jobs"


class Graphile:
    def __init__(self, bench: Bench, server: Postgres) -> None:
        self._server = server
        self._script = node_folder(bench.peers) / "graphile-queue.js"
        bench.settings["graphile-worker"] = (
            f"{node_version(bench.peers, 'graphile-worker')}; as durable as the server; logging off; "
            f"batched with the best (concurrency, local queue) of {', '.join(map(str, BATCHINGS))}"
        )

    def drain_rate(self, jobs: int, concurrency: int = 1, local_queue: int = 0) -> float:
        with self._server.throwaway() as database:
            output(["node", self._script, "fill", database.url, jobs, PEER_PAYLOAD])
            database.query(f"analyze {JOBS}")
            rate = reported_rate(["node", self._script, "drain", database.url, jobs, concurrency, local_queue], jobs)
            expect("jobs left in graphile-worker", database.count(JOBS), 0)
            return rate

    def batched_drains(self, jobs: int) -> Sides:
        return {f"graphile-worker {batching}": partial(self.drain_rate, jobs, *batching) for batching in BATCHINGS}
