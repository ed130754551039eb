"""The memory and CPU time of other processes, as Linux reports them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness import debian
from harness.process import Command

MIB = 1024 * 1024
IDLE_PERCENT = 5


class PeakMemory:
    """Asks GNU time, because the peak that wait4 reports for our own child includes this interpreter's."""

    def __init__(self, folder: Path) -> None:
        self._report = folder / "peak-kib"
        self.launcher: Command = [debian.program("time", "time"), "--format=%M", f"--output={self._report}"]

    def mib(self) -> float:
        return int(self._report.read_text()) / 1024


def family(root: int, without: Path) -> list[int]:
    """A process and its descendants, apart from those that run the script `without`."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It exited meanwhile.
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    members = [root]
    for member in members:
        members += children.get(member, [])
    return [pid for pid in members if bytes(without) not in Path(f"/proc/{pid}/cmdline").read_bytes()]


def resident_mib(pids: Iterable[int]) -> float:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / MIB


def cpu_percent(pids: list[int], seconds: float) -> float:
    """The share of one core that the processes use over the next `seconds`."""
    # The ids that clock_getcpuclockid gives. The 10 ms ticks in /proc are too coarse for 0.2%.
    clocks = [(~pid << 3) | 2 for pid in pids]
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(seconds)
    return (sum(map(time.clock_gettime, clocks)) - before) / seconds * 100


def is_idle(pid: int) -> bool:
    return cpu_percent([pid], 0.25) < IDLE_PERCENT
