"""huey, a Python library, on SQLite."""

from harness.bench import Bench
from harness.databases import Sqlite
from harness.errors import expect
from harness.process import output
from harness.workload import PEER_PAYLOAD
from peers.install import python_folder
from peers.self_timed import reported_rate


class Huey:
    def __init__(self, bench: Bench) -> None:
        folder = python_folder(bench.peers)
        python = folder / "venv/bin/python"
        self._bench = bench
        self._program = [python, folder / "huey_queue.py"]
        bench.settings["huey"] = (
            f"{output([python, '-c', 'import huey; print(huey.__version__)'])}; WAL, with its default of an fsync on "
            "every commit; deletes a job before running it; results and logging off"
        )

    def drain_rate(self, jobs: int) -> float:
        with self._bench.scratch() as folder:
            database = Sqlite(folder / "huey.sqlite")
            output([*self._program, "fill", database.path, jobs, PEER_PAYLOAD])
            rate = reported_rate([*self._program, "drain", database.path, jobs], jobs)
            expect("jobs left in huey", database.count("task"), 0)
            return rate
