"""One run's settings, and its interleaved rounds."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
REPOSITORY = PROGRAMS.parents[2]
QUICK_DIVISOR = 20

Sides = Mapping[str, Callable[[], float]]


@dataclass(frozen=True)
class Bench:
    binary: Path
    peers: Path
    rounds: int
    quick: bool
    settings: dict[str, str] = field(default_factory=dict)
    """The version and durability of each program that took part, by name."""

    def scaled(self, count: int) -> int:
        return count // QUICK_DIVISOR if self.quick else count

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder beside the peers, since the system's temporary one may be in memory, where fsync is free."""
        self.peers.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.peers) as folder:
            yield Path(folder)

    def medians(self, sides: Sides, repeats: int = 1) -> dict[str, float]:
        """Measure each side in turn, starting one further along each round, so that drift falls on all alike."""
        names = list(sides)
        figures: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(self.rounds * repeats):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                figures[name].append(sides[name]())
        return {name: median(values) for name, values in figures.items()}
