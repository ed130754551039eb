"""Large jobs taken many at a time, which must cost no more than taking them one by one."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

from cases.growth import NewStore, cost_of
from harness.bench import Bench
from harness.databases import mysql_server, postgres_server, redis_server
from harness.process import output
from harness.project import new_project
from harness.results import Peer, Result, at_most, limit
from harness.workload import NOTE, SERVE, SQL, Job, serve_prefetching

SINGLE = "Python `serve`, one at a time"
JOBS = {SINGLE: SERVE, "`sql`": SQL, "`prefetch = 1024`": serve_prefetching(1024)}
MOST_MIB = 96


def compare(bench: Bench, name: str, new_store: NewStore) -> Iterator[Result]:
    count, peaks = bench.scaled(200), []

    def milliseconds_a_job(job: Job) -> float:
        with new_store() as store, new_project(bench, store) as project:
            (project.root / "jobs/ShipOrder.toml").write_text(job.toml() + NOTE)
            lines = project.root / "orders.csv"
            # Random, since PostgreSQL would compress it.
            lines.write_text("order,note\n" + f"1,{os.urandom(1 << 19).hex()}\n" * count)
            output(project.command("dispatch", job.name, "--from", lines))
            cost = cost_of(project.command("queue:work", "--stop-when-empty"), project.root, 0)
            project.expect_waiting(0)
        peaks.append(cost.mib)
        return cost.seconds * 1000 / count

    times = bench.medians({side: partial(milliseconds_a_job, job) for side, job in JOBS.items()})
    single = Peer(SINGLE, times.pop(SINGLE))
    for side, milliseconds in times.items():
        yield Result(f"{name}: a job of 1 MiB, {side}", "ms", milliseconds, single, at_most(1.5))
    yield Result(f"{name}: jobs of 1 MiB, peak memory", "MiB", max(peaks), None, limit(MOST_MIB))


def large_jobs(bench: Bench) -> Iterator[Result]:
    """Draining jobs of 1 MiB on each store, by `sql` and with `prefetch`, against one at a time."""
    yield from compare(bench, "SQLite", nullcontext)
    for name, server in (("PostgreSQL", postgres_server), ("MySQL", mysql_server), ("Redis", redis_server)):
        yield from compare(bench, name, server().throwaway)
