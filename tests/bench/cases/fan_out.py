"""Many jobs from one file, loose or as a batch."""

from collections.abc import Iterator
from functools import partial

from harness.bench import Bench
from harness.errors import expect
from harness.process import seconds
from harness.project import new_project
from harness.results import OURS, RATE, Result, at_least, limit, versus
from harness.usage import PeakMemory
from harness.workload import SQL, SQL_HALF_FAILING, Job
from peers.plainjob import Plainjob

BATCH_SIZE = 100_000
LOOSE = "loose jobs"


def dispatch_rate(bench: Bench, jobs: int) -> float:
    with new_project(bench) as project:
        elapsed = seconds(project.bulk_dispatch_command(SQL, jobs), project.log)
        project.expect_waiting(jobs)
    return jobs / elapsed


def bulk_dispatch(bench: Bench) -> Iterator[Result]:
    """`dispatch --from`, against plainjob's addMany."""
    jobs = bench.scaled(200_000)
    sides = {OURS: partial(dispatch_rate, bench, jobs), "plainjob": partial(Plainjob(bench).dispatch_rate, jobs)}
    yield versus("`dispatch --from`", RATE, bench.medians(sides), "plainjob", at_least(2))


def bulk_memory(bench: Bench) -> Iterator[Result]:
    """Peak memory of `dispatch --from` with 1,000,000 lines, and with snapshots of large rows."""
    jobs = bench.scaled(1_000_000)
    with new_project(bench) as project:
        memory = PeakMemory(project.root)
        seconds([*memory.launcher, *project.bulk_dispatch_command(SQL, jobs)], project.log)
        project.expect_waiting(jobs)
        yield Result(f"`dispatch --from`, {jobs:,} lines: peak memory", "MiB", memory.mib(), None, limit(64))
    jobs = bench.scaled(400)
    with new_project(bench) as project:
        project.sqlite.query(f"update orders set customer = hex(zeroblob({1 << 19})) where id <= {jobs}")
        command, memory = project.bulk_dispatch_command(SQL, jobs), PeakMemory(project.root)
        (project.root / "jobs/ShipOrder.toml").write_text(SQL.toml().replace("model =", "snapshot ="))
        seconds([*memory.launcher, *command], project.log)
        project.expect_waiting(jobs)
        yield Result(f"`dispatch --from`, {jobs} snapshots of 1 MiB: peak memory", "MiB", memory.mib(), None, limit(64))


def drain_rate(bench: Bench, job: Job, jobs: int, failing: int, batched: bool) -> float:
    with new_project(bench) as project:
        project.dispatch(job, jobs, *(["--batch", "bench", "--allow-failures"] if batched else []))
        rate = project.drain_rate(job, jobs, failing=failing)
        if batched:
            # As in Laravel, a failed member stays pending.
            for counter, wanted in {"total_jobs": jobs, "pending_jobs": failing, "failed_jobs": failing}.items():
                expect(counter, int(project.database.query(f"select {counter} from job_batches")), wanted)
    return rate


def against_loose(bench: Bench, work: str, job: Job, jobs: int, failing: int) -> Result:
    drain = partial(drain_rate, bench, job, jobs, failing)
    rates = bench.medians({OURS: partial(drain, batched=True), LOOSE: partial(drain, batched=False)})
    return versus(work, RATE, rates, LOOSE, at_least(0.8))


def batch(bench: Bench) -> Iterator[Result]:
    """A batch of 100,000, against loose jobs."""
    jobs = bench.scaled(BATCH_SIZE)
    yield against_loose(bench, f"A batch of {jobs:,}", SQL, jobs, failing=0)


def batch_failing(bench: Bench) -> Iterator[Result]:
    """A batch of 100,000 of which half fail, against loose jobs of which half fail."""
    jobs = bench.scaled(BATCH_SIZE)
    yield against_loose(bench, f"A batch of {jobs:,}, half failing on both sides", SQL_HALF_FAILING, jobs, jobs // 2)
