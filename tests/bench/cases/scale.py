"""A million jobs: waiting in front of the ones that run, or all going through one worker."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.bench import Bench
from harness.process import output
from harness.project import HOURLY_LIMITER, Project, new_project
from harness.results import OURS, RATE, Peer, Result, at_least, at_most, limit, versus
from harness.usage import MIB, PeakMemory
from harness.waves import waves
from harness.workload import SQL, Job

MILLION = 1_000_000
NO_BACKLOG = "without them"


@dataclass(frozen=True)
class Backlog:
    kind: str
    job: Job
    needs_migrate: bool
    jobs_that_run: int = 0


DELAYED = Backlog("delayed", Job("Later", {"run": ["true"], "delay": "24h"}), needs_migrate=True)
# A throttled job waits for a later moment too, so the same indexes serve it.
THROTTLED = Backlog(
    "throttled", Job("Limited", {"run": ["true"], "rate_limit": HOURLY_LIMITER}), needs_migrate=True, jobs_that_run=1
)
HANDLERLESS = Backlog("handler-less", Job("Foreign", {}), needs_migrate=False)


def drain_behind(bench: Bench, backlog: Backlog, loaded: Project, clear: Project, job: Job, wave: int) -> Result:
    """Compare the later waves of two workers, of which one has a million jobs in its way."""
    size = bench.scaled(MILLION)
    if backlog.needs_migrate:
        for project in (loaded, clear):
            output(project.command("migrate"))
    loaded.dispatch(backlog.job, size)
    with waves(loaded, job, wave) as behind, waves(clear, job, wave) as alone:
        rates = bench.medians({OURS: behind.rate, NO_BACKLOG: alone.rate})
    loaded.expect_waiting(size - backlog.jobs_that_run)
    clear.expect_waiting(0)
    work = f"{loaded.store_name}: draining behind {size:,} {backlog.kind} jobs"
    return versus(f"{work}, after `migrate`" if backlog.needs_migrate else work, RATE, rates, NO_BACKLOG, at_least(0.8))


def on_sqlite(bench: Bench, backlog: Backlog) -> Iterator[Result]:
    with new_project(bench) as loaded, new_project(bench) as clear:
        # Not scaled, since a smaller wave would be over before `dispatch` returns.
        yield drain_behind(bench, backlog, loaded, clear, SQL, 100_000)


def behind_delayed(bench: Bench) -> Iterator[Result]:
    """Draining behind 1,000,000 delayed jobs."""
    return on_sqlite(bench, DELAYED)


def behind_throttled(bench: Bench) -> Iterator[Result]:
    """Draining behind 1,000,000 jobs that a rate limit holds back."""
    return on_sqlite(bench, THROTTLED)


def behind_handlerless(bench: Bench) -> Iterator[Result]:
    """Draining behind 1,000,000 jobs that are another worker's."""
    return on_sqlite(bench, HANDLERLESS)


def peaks(bench: Bench, jobs: int) -> tuple[float, float]:
    """The most memory and the largest WAL of one drain, in MiB."""
    with new_project(bench) as project:
        project.dispatch(SQL, jobs)
        memory = PeakMemory(project.root)
        wal = Path(f"{project.sqlite.path}-wal")
        largest_wal = 0
        with project.worker("--stop-when-empty", launcher=memory.launcher) as worker:

            def has_exited() -> bool:
                nonlocal largest_wal
                with suppress(FileNotFoundError):
                    largest_wal = max(largest_wal, wal.stat().st_size)
                return not worker.running

            worker.wait_until("the queue to drain", has_exited)
            worker.finish()
        project.expect_drained(SQL, jobs)
        return memory.mib(), largest_wal / MIB


def million_jobs(bench: Bench) -> Iterator[Result]:
    """Peak memory and WAL size with 1,000,000 jobs through one worker, against a tenth as many."""
    jobs = bench.scaled(MILLION)
    memory, wal = peaks(bench, jobs)
    tenth_memory, tenth_wal = peaks(bench, jobs // 10)
    work, tenth = f"{jobs:,} jobs through one worker", f"{jobs // 10:,} jobs"
    yield Result(f"{work}: peak memory", "MiB", memory, None, limit(32))
    yield Result(f"{work}: memory stays flat", "MiB", memory, Peer(tenth, tenth_memory), at_most(1.25))
    yield Result(f"{work}: the WAL stays bounded", "MiB", wal, Peer(tenth, tenth_wal), at_most(2))
