"""What durability costs on the disk that the cases use."""

import os
from statistics import median
from time import perf_counter

from harness.bench import Bench


def fsync_milliseconds(bench: Bench) -> float:
    times = []
    with bench.scratch() as folder, (folder / "fsync").open("wb", buffering=0) as file:
        for _ in range(50):
            file.write(bytes(4096))
            start = perf_counter()
            os.fsync(file.fileno())
            times.append(perf_counter() - start)
    return median(times) * 1000
