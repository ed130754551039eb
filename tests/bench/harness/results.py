"""A line of the table, and whether it meets its target."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

RATE = "jobs/s"
OURS = "claimtag"


@dataclass(frozen=True)
class Target:
    bound: float
    is_minimum: bool
    is_ratio: bool


def at_least(ratio: float) -> Target:
    return Target(ratio, is_minimum=True, is_ratio=True)


def at_most(ratio: float) -> Target:
    return Target(ratio, is_minimum=False, is_ratio=True)


def limit(figure: float) -> Target:
    return Target(figure, is_minimum=False, is_ratio=False)


@dataclass(frozen=True)
class Peer:
    name: str
    figure: float


@dataclass(frozen=True)
class Result:
    work: str
    unit: str
    ours: float
    peer: Peer | None
    target: Target | None

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer.figure if self.peer and self.peer.figure else None

    @property
    def missed(self) -> bool:
        if not self.target:
            return False
        figure = self.ratio if self.target.is_ratio else self.ours
        if figure is None:
            return True
        return figure < self.target.bound if self.target.is_minimum else figure > self.target.bound


def versus(work: str, unit: str, figures: Mapping[str, float], peer: str, target: Target | None) -> Result:
    return Result(work, unit, figures[OURS], Peer(peer, figures[peer]), target)


def fastest(rates: Mapping[str, float], settings: Iterable[str]) -> str:
    return max(settings, key=rates.__getitem__)
