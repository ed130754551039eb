"""Our side: a scratch claimtag project, and the checks that its jobs were really done."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from harness.bench import Bench
from harness.databases import Redis, Server, SqlDatabase, Sqlite
from harness.errors import expect
from harness.process import Command, Process, output, started
from harness.workload import CREATE_ORDERS, INSERT_ORDERS, ORDERS, Job

DONE = b" DONE\n"
HOURLY_LIMITER = "hourly"


class Project:
    def __init__(self, binary: Path, root: Path, store: Server | None) -> None:
        """`store` holds the queue, and the orders too unless it is Redis. The default is a SQLite file."""
        self.root = root
        self.log = root / "worker.log"
        self.sqlite = Sqlite(root / "database.sqlite")
        self._binary = binary
        self._redis = store if isinstance(store, Redis) else None
        self.store_name = (store or self.sqlite).name
        self.database: SqlDatabase = self.sqlite if store is None or isinstance(store, Redis) else store
        if self.database is self.sqlite:
            self.sqlite.use_wal()
        self.database.query(CREATE_ORDERS)
        self.database.query(INSERT_ORDERS)
        (root / "jobs").mkdir()
        (root / "claimtag.toml").write_text(self._configuration())

    def _configuration(self) -> str:
        lines = [f"database = {json.dumps(self.database.url, ensure_ascii=False)}"]
        if self._redis:
            lines += ['connection = "redis"', "[connections.redis]"]
            lines += [f'url = "{self._redis.url}"', f'prefix = "{self._redis.prefix}"']
        lines += ["[models.Order]", "identity = false"]
        return "\n".join([*lines, "[limiters]", f'{HOURLY_LIMITER} = "1/1h"', ""])

    def command(self, *arguments: str | Path) -> Command:
        return [self._binary, *arguments, "-C", self.root]

    def define(self, job: Job) -> None:
        path = self.root / "jobs" / f"{job.name}.toml"
        # Saving a job file sends a running worker back over the jobs that had no handler.
        if not path.exists() or path.read_text() != job.toml():
            path.write_text(job.toml())

    def bulk_dispatch_command(self, job: Job, jobs: int, *flags: str) -> Command:
        self.define(job)
        lines = self.root / "orders.csv"
        lines.write_text("order\n" + "".join(f"{line % ORDERS + 1}\n" for line in range(jobs)))
        return self.command("dispatch", job.name, "--from", lines, *flags)

    def dispatch(self, job: Job, jobs: int, *flags: str) -> None:
        output(self.bulk_dispatch_command(job, jobs, *flags))

    def worker(self, *flags: str, launcher: Command = ()) -> AbstractContextManager[Process]:
        return started([*launcher, *self.command("queue:work", *flags)], self.log)

    def expect_waiting(self, jobs: int) -> None:
        waiting = self._redis.waiting_jobs() if self._redis else self.database.count("jobs")
        expect("jobs in the queue", waiting, jobs)

    def expect_shipped(self, jobs: int) -> None:
        expect("sum of orders.shipped", int(self.database.query("select sum(shipped) from orders")), jobs)

    def expect_drained(self, job: Job, done: int, failed: int = 0) -> None:
        expect_done_lines(self.log, done)
        self.expect_waiting(0)
        if job.counts_shipments:
            self.expect_shipped(done)
        if failed:
            expect("failed jobs", self.database.count("failed_jobs"), failed)

    def drain_rate(self, job: Job, jobs: int, *flags: str, failing: int = 0) -> float:
        """Jobs a second through one whole worker process."""
        with self.worker("--stop-when-empty", *flags) as worker:
            seconds = worker.finish(status=1 if failing else 0)
        self.expect_drained(job, jobs - failing, failing)
        return jobs / seconds


def expect_done_lines(log: Path, jobs: int) -> None:
    expect("DONE lines", log.read_bytes().count(DONE), jobs)


@contextmanager
def new_project(bench: Bench, store: Server | None = None) -> Iterator[Project]:
    with bench.scratch() as root:
        yield Project(bench.binary, root, store)


def fresh_drain_rate(bench: Bench, job: Job, jobs: int, *flags: str, store: Server | None = None) -> float:
    with new_project(bench, store) as project:
        project.dispatch(job, jobs)
        return project.drain_rate(job, jobs, *flags)
