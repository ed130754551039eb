"""Every command on a queue and on one ten times as long, to show any that grows faster than its work."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from harness.bench import Bench
from harness.databases import Server, mysql_server, postgres_server, redis_server
from harness.process import Command, output, started
from harness.project import Project, new_project
from harness.results import Peer, Result, limit
from harness.usage import PeakMemory
from harness.workload import NOTE, ORDERS, SQL

MONITOR = "queue:monitor --max=9999999"
TENTH = "a tenth as many"
# Ten times the work may take longer still, once it outgrows a cache.
TIME_RATIO, MEMORY_RATIO = 30, 3
# Below these, a ratio shows only noise and caches that are still filling.
FREE_SECONDS, FREE_MIB = 1, 64

NewStore = Callable[[], AbstractContextManager[Server | None]]


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float


def cost_of(command: Command, folder: Path, status: int) -> Cost:
    memory = PeakMemory(folder)
    with started([*memory.launcher, *command], folder / "command.log") as process:
        seconds = process.finish(status)
    # GNU time reports an exit status on a line of its own before the figure.
    return Cost(seconds, int((folder / "peak-kib").read_text().split()[-1]) / 1024)


def tour(project: Project, jobs: int, padding: int) -> dict[str, Cost]:
    """Two batches wait, are cancelled into the failed jobs, and are then retried, run, flushed or cleared."""
    costs: dict[str, Cost] = {}

    def run(line: str, *more: str | Path, state: str = "", status: int = 0) -> None:
        costs[f"{line} {state}".strip()] = cost_of(project.command(*line.split(), *more), project.root, status)

    (project.root / "jobs/ShipOrder.toml").write_text(SQL.toml() + NOTE)
    lines = project.root / "orders.csv"
    lines.write_text("order,note\n" + "".join(f"{line % ORDERS + 1},{'x' * padding}\n" for line in range(jobs // 2)))
    output(project.command("migrate"))
    for batch in ("first", "second"):
        run("dispatch ShipOrder --allow-empty --from", lines, "--batch", batch)

    for line in ("dispatch ShipOrder order=2", "queue:work --once", "queue:pause default", "queue:resume default"):
        run(line)
    last = output(project.command("dispatch", "ShipOrder", "order=1"))
    for line in ("queue:list --limit=50", "queue:list --json", "queue:list --model=Order:7", MONITOR):
        run(line)
    for line in ("queue:restart", "payload:inspect", "batch:list", "migrate"):
        run(line)
    run("queue:doctor", status=1)
    run("payload:inspect", last, state="UUID")
    run("queue:cancel", last)
    for batch in ("second", "first"):
        run("batch:cancel", batch, state=batch)

    for line in ("queue:failed --limit=50", "queue:failed --json", "queue:failed --group", "queue:failed --error=none"):
        run(line)
    for line in ("batch:show first", "queue:prune-failed", "queue:prune-batches"):
        run(line)
    run("batch:wait first", status=int(jobs > 0))
    run(MONITOR, state="(failed jobs)")
    run("queue:failed", last, state="UUID")
    run("queue:retry", last, state="UUID")
    output(project.command("queue:cancel", last))
    run("queue:forget", last, state="UUID")
    run("queue:retry-batch first")
    run("queue:retry", f"--range=1-{jobs // 4}", state="--range")
    run("queue:flush")
    run("queue:work -q --stop-when-empty", f"--max-jobs={jobs // 20 + 1}")
    run("queue:history --json")
    run("queue:clear")
    project.expect_waiting(0)
    return costs


def compare(bench: Bench, new_store: NewStore) -> Iterator[Result]:
    for jobs, padding in ((bench.scaled(1_000_000), 0), (bench.scaled(1000), 1 << 20)):
        tours = []
        for count in (jobs // 10, jobs):
            with new_store() as store, new_project(bench, store) as project:
                tours.append(tour(project, count, padding))
        for name, short, long in zip(tours[0], tours[0].values(), tours[1].values(), strict=True):
            work = f"{project.store_name}, {jobs:,} jobs{' of 1 MiB' if padding else ''}: {name}"
            seconds, mib = max(short.seconds * TIME_RATIO, FREE_SECONDS), max(short.mib * MEMORY_RATIO, FREE_MIB)
            yield Result(work, "s", long.seconds, Peer(TENTH, short.seconds), limit(round(seconds, 1)))
            yield Result(work, "MiB", long.mib, Peer(TENTH, short.mib), limit(round(mib)))


def sqlite_growth(bench: Bench) -> Iterator[Result]:
    """Every command on SQLite, at up to 1,000,000 small jobs and 1,000 of 1 MiB."""
    return compare(bench, nullcontext)


def postgres_growth(bench: Bench) -> Iterator[Result]:
    """The same on PostgreSQL."""
    return compare(bench, postgres_server().throwaway)


def mysql_growth(bench: Bench) -> Iterator[Result]:
    """The same on MySQL."""
    return compare(bench, mysql_server().throwaway)


def redis_growth(bench: Bench) -> Iterator[Result]:
    """The same on Redis."""
    return compare(bench, redis_server().throwaway)
