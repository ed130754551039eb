"""The Markdown that a run prints."""

import os
import platform
from collections.abc import Iterable
from pathlib import Path

from harness.bench import QUICK_DIVISOR, Bench
from harness.disk import fsync_milliseconds
from harness.process import output
from harness.results import Result

HEADER = "| Work | claimtag | Peer | Ratio | Target | Met |\n|---|--:|---|--:|---|---|"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure(value: float, unit: str) -> str:
    return f"{number(value)}{'' if unit == '%' else ' '}{unit}"


def row(result: Result) -> str:
    peer = f"{result.peer.name}: {figure(result.peer.figure, result.unit)}" if result.peer else ""
    ratio = "" if result.ratio is None else f"{result.ratio:.2f}x"
    wanted = met = ""
    if target := result.target:
        bound = f"{number(target.bound)}x" if target.is_ratio else figure(target.bound, result.unit)
        wanted = f"at {'least' if target.is_minimum else 'most'} {bound}"
        met = "**no**" if result.missed else "yes"
    return f"| {' | '.join([result.work, figure(result.ours, result.unit), peer, ratio, wanted, met])} |"


def error_row(case: str) -> str:
    return f"| {case} | | | | | **error** |"


def hardware(bench: Bench) -> str:
    models = (line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    processor = next(models, "").partition(": ")[2] or platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1024**3
    fsync = fsync_milliseconds(bench)
    filesystem = output(["df", "--output=fstype", bench.peers]).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GiB, Linux {platform.release()}; "
        f"{filesystem}, where an fsync takes {number(fsync)} ms"
    )


def footnotes(bench: Bench) -> Iterable[str]:
    yield f"\nMedians of interleaved rounds ({bench.rounds}); peak memory and WAL size come from one run."
    yield "claimtag is timed as a whole process. Library peers time themselves after start-up, with an empty handler."
    if bench.quick:
        yield f"**A quick run, at 1/{QUICK_DIVISOR} of the size: not figures to record.**"
    yield f"\n- Hardware: {hardware(bench)}"
    for name, settings in bench.settings.items():
        yield f"- {name}: {settings}"
