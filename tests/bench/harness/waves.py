"""Timing a worker that stays, one wave of jobs at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from harness import usage
from harness.errors import BenchError, expect
from harness.process import Process
from harness.project import DONE, Project
from harness.workload import Job


class Waves:
    def __init__(self, project: Project, job: Job, jobs: int, worker: Process, log: BinaryIO) -> None:
        self._project = project
        self._job = job
        self._jobs = jobs
        self._worker = worker
        self._log = log
        self._unfinished_line = b""
        self._done = 0
        self.dispatched = 0

    def _count_done(self) -> int:
        lines, newline, self._unfinished_line = (self._unfinished_line + self._log.read()).rpartition(b"\n")
        if b" FAIL\n" in lines + newline:
            raise BenchError(f"a job failed: {lines[-500:].decode(errors='replace')}")
        self._done += (lines + newline).count(DONE)
        return self._done

    def send(self) -> tuple[int, float]:
        """Return how many jobs of a new wave were left when `dispatch` returned, and the seconds that they took."""
        goal = self._count_done() + self._jobs
        self._project.dispatch(self._job, self._jobs)
        self.dispatched += self._jobs
        start = time.perf_counter()
        left = goal - self._count_done()
        self._worker.wait_until("a wave of jobs", lambda: self._count_done() >= goal)
        seconds = time.perf_counter() - start
        self._worker.wait_until("the worker to rest", lambda: usage.is_idle(self._worker.pid))
        return left, seconds

    def rate(self) -> float:
        left, seconds = self.send()
        if left <= 0:
            raise BenchError("the wave was over before `dispatch` returned, so it is too small to time")
        return left / seconds


@contextmanager
def waves(project: Project, job: Job, jobs: int) -> Iterator[Waves]:
    """A worker that has drained a first wave, and so has passed over whatever was in the queue before it."""
    project.dispatch(job, 1)  # Creates the tables before the worker looks for them.
    with project.worker() as worker, project.log.open("rb") as log:
        sender = Waves(project, job, jobs, worker, log)
        sender.send()
        yield sender
    lines = project.log.read_bytes().splitlines(keepends=True)
    done = sum(line.endswith(DONE) and job.name.encode() in line for line in lines)
    expect("DONE lines", done, sender.dispatched + 1)
    if job.counts_shipments:
        project.expect_shipped(done)
