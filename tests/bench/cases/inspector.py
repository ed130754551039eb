"""Whether `payload:inspect` takes time in proportion to a payload's size."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.bench import Bench
from harness.errors import expect
from harness.process import seconds
from harness.project import Project, new_project
from harness.results import OURS, Result, at_most, versus

MEGABYTE = 1_000_000
LINE_BYTES = 80
JOB_CLASS = "App\\Jobs\\Import"


def write_payload(path: Path, lines: int) -> None:
    """Many small objects, since one long string would cost nothing to read."""
    members = "".join(f'i:{line};O:4:"Line":2:{{s:3:"sku";s:16:"{line:016}";s:3:"qty";i:1;}}' for line in range(lines))
    command = f'O:{len(JOB_CLASS)}:"{JOB_CLASS}":1:{{s:5:"lines";a:{lines}:{{{members}}}}}'
    envelope = {
        "uuid": "3b11f4f3-487a-47b7-ad28-e2e418ecdf38",
        "displayName": JOB_CLASS,
        "job": "Illuminate\\Queue\\CallQueuedHandler@call",
        "data": {"commandName": JOB_CLASS, "command": command},
    }
    path.write_text(json.dumps(envelope))


def milliseconds(project: Project, payload: Path, lines: int) -> float:
    elapsed = seconds(project.command("payload:inspect", payload, "--json"), project.log)
    expect("members shown", project.log.read_bytes().count(b'"sku":'), lines)
    return elapsed * 1000


def inspect_size(bench: Bench) -> Iterator[Result]:
    """`payload:inspect` at 10 MB, against 1 MB."""
    with new_project(bench) as project:
        sides = {}
        for name, megabytes in {OURS: 10, "1 MB": 1}.items():
            payload, lines = project.root / f"{megabytes}.json", megabytes * MEGABYTE // LINE_BYTES
            write_payload(payload, lines)
            sides[name] = partial(milliseconds, project, payload, lines)
        # Linear is 10; the rest allows for the processor's caches.
        yield versus("`payload:inspect --json`, 10 MB", "ms", bench.medians(sides, repeats=3), "1 MB", at_most(12))
