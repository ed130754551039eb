"""plainjob, a Node library on SQLite."""

from harness.bench import Bench
from harness.databases import Sqlite
from harness.errors import expect
from harness.workload import PEER_PAYLOAD
from peers.install import node_folder, node_version
from peers.self_timed import reported_rate

PENDING = 0
DONE = 2


class Plainjob:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._script = node_folder(bench.peers) / "plainjob-queue.js"
        bench.settings["plainjob"] = (
            f"{node_version(bench.peers, 'plainjob')}, with better-sqlite3; "
            "WAL, synchronous=NORMAL (no fsync on commit); logging off"
        )

    def _rate(self, action: str, database: Sqlite, jobs: int, status_after: int) -> float:
        rate = reported_rate(["node", self._script, action, database.path, jobs, PEER_PAYLOAD], jobs)
        expect(
            f"plainjob's jobs after the {action}", database.count(f"plainjob_jobs where status = {status_after}"), jobs
        )
        return rate

    def dispatch_rate(self, jobs: int) -> float:
        with self._bench.scratch() as folder:
            return self._rate("fill", Sqlite(folder / "plainjob.sqlite"), jobs, PENDING)

    def drain_rate(self, jobs: int) -> float:
        with self._bench.scratch() as folder:
            database = Sqlite(folder / "plainjob.sqlite")
            self._rate("fill", database, jobs, PENDING)
            return self._rate("drain", database, jobs, DONE)
