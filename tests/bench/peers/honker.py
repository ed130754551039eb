"""honker, a Rust library on SQLite."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

from harness.bench import Bench, Sides
from harness.databases import Sqlite
from harness.errors import expect
from harness.process import Process, output, started
from harness.workload import PEER_PAYLOAD
from peers.install import rust_program, rust_version
from peers.self_timed import reported_rate

# Each of its claims scans the whole queue, so it is fastest on a short one, in large groups.
QUEUE_LENGTH = 5000
FILLS = 5
GROUP_SIZES = (250, 500, 1000, 2500)
DEFAULT_WATCHER = "polling"
EXPERIMENTAL_WATCHERS = ("kernel", "shm")
INSERT = f"insert into _honker_live (queue, payload) values ('default', '{PEER_PAYLOAD}')"


class Honker:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._program = rust_program(bench.peers, "honker-queue")
        bench.settings["honker"] = (
            f"{rust_version(bench.peers, 'honker')}; WAL, synchronous=NORMAL (no fsync on commit); "
            f"drains queues of {QUEUE_LENGTH:,}, where it is fastest, "
            f"with the best of groups of {', '.join(map(str, GROUP_SIZES))}"
        )

    @contextmanager
    def _filled(self, jobs: int) -> Iterator[Sqlite]:
        with self._bench.scratch() as folder:
            database = Sqlite(folder / "honker.sqlite")
            output([self._program, "fill", database.path, jobs, PEER_PAYLOAD])
            yield database
            expect("jobs left in honker", database.count("_honker_live"), 0)

    def _drain_rate(self, group: int) -> float:
        rates = []
        for _ in range(FILLS):
            with self._filled(QUEUE_LENGTH) as database:
                rates.append(reported_rate([self._program, "drain", database.path, group], QUEUE_LENGTH))
        return median(rates)

    def grouped_drains(self) -> Sides:
        return {f"honker, groups of {size}": partial(self._drain_rate, size) for size in GROUP_SIZES}

    @contextmanager
    def waiting(self, watcher: str) -> Iterator[tuple[Process, Sqlite]]:
        with (
            self._filled(0) as database,
            started([self._program, "wait", database.path, watcher], database.path.with_suffix(".log")) as worker,
        ):
            yield worker, database
