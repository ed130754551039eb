"""How soon an idle worker starts a job that another process inserts, and what its waiting costs."""

import json
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

from harness import usage
from harness.bench import Bench
from harness.databases import Sqlite
from harness.errors import expect
from harness.process import Process
from harness.project import new_project
from harness.results import OURS, Result, at_most, limit, versus
from harness.workload import HANDLER, PEER_PAYLOAD, SERVE_STAMPING
from peers import honker

INSERTS_PER_ROUND = 100
IDLE_SECONDS = 2


@dataclass(frozen=True)
class Listener:
    """A worker whose handler prints "started NANOSECONDS" for each job."""

    worker: Process
    database: Sqlite
    insert: Callable[[], str]

    def _starts(self) -> list[int]:
        return [int(moment) for moment in re.findall(r"started (\d+)\n", self.worker.log.read_text())]

    def latencies(self, inserts: int) -> list[float]:
        before = len(self._starts())
        sent = []
        with closing(self.database.connect()) as producer:
            producer.execute("pragma synchronous = normal")
            for _ in range(inserts):
                statement = self.insert()
                sent.append(time.time_ns())
                producer.execute(statement)
                time.sleep(random.uniform(0.01, 0.02))  # Uneven, so as not to fall in step with a poll.
            self.worker.wait_until("every job to start", lambda: len(self._starts()) >= before + inserts)
        starts = self._starts()[before:]
        expect("jobs started", len(starts), inserts)
        return [(start - moment) / 1e6 for moment, start in zip(sent, starts, strict=True)]

    def processes(self) -> list[int]:
        return usage.family(self.worker.pid, without=HANDLER)


def our_insert() -> str:
    data = json.loads(PEER_PAYLOAD)
    job = {"uuid": str(uuid.uuid4()), "job": SERVE_STAMPING.name, "data": {"order": data.pop("order")}, **data}
    now = int(time.time())
    return (
        "insert into jobs (queue, payload, attempts, available_at, created_at) "
        f"values ('default', '{json.dumps(job)}', 0, {now}, {now})"
    )


@contextmanager
def our_listener(bench: Bench) -> Iterator[Listener]:
    with new_project(bench) as project:
        project.dispatch(SERVE_STAMPING, 1)
        with project.worker() as worker:
            worker.wait_until("the handler to start", lambda: " DONE" in project.log.read_text())
            yield Listener(worker, project.sqlite, our_insert)
        project.expect_drained(SERVE_STAMPING, project.log.read_text().count("started "))


@contextmanager
def honker_listener(peer: honker.Honker, watcher: str) -> Iterator[Listener]:
    with peer.waiting(watcher) as (worker, database):
        yield Listener(worker, database, lambda: honker.INSERT)


def wake_up(bench: Bench) -> Iterator[Result]:
    """From another process's insert to the handler's start, with idle CPU and memory, against honker."""
    peer = honker.Honker(bench)
    experimental = {f"honker, experimental {watcher} watcher": watcher for watcher in honker.EXPERIMENTAL_WATCHERS}
    watchers = {"honker": honker.DEFAULT_WATCHER, **experimental}
    cpu: dict[str, list[float]] = {name: [] for name in (OURS, "honker")}
    memory: dict[str, list[float]] = {name: [] for name in cpu}

    # One worker at a time, since a polling neighbour would keep the cores awake for the others.
    def latency(name: str) -> float:
        with our_listener(bench) if name == OURS else honker_listener(peer, watchers[name]) as listener:
            listener.latencies(1)
            figure = median(listener.latencies(bench.scaled(INSERTS_PER_ROUND)))
            if name in cpu:
                time.sleep(0.5)  # Lets it finish with the last job.
                cpu[name].append(usage.cpu_percent(listener.processes(), IDLE_SECONDS))
                memory[name].append(usage.resident_mib(listener.processes()))
            return figure

    times = bench.medians({name: partial(latency, name) for name in (OURS, *watchers)})
    work = "Another process's insert to the handler's start"
    yield versus(work, "ms", times, "honker", at_most(0.5))
    yield versus(work, "ms", times, min(experimental, key=times.__getitem__), None)
    for work, unit, figures, most in (("Idle CPU", "%", cpu, 0.2), ("Idle resident memory", "MiB", memory, 12)):
        medians = {name: median(values) for name, values in figures.items()}
        yield versus(f"{work}, worker and warden without the handler", unit, medians, "honker", limit(most))
