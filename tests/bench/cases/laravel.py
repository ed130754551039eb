"""A Laravel app's own PHP jobs."""

from collections.abc import Iterator
from functools import partial

from harness.bench import Bench
from harness.results import OURS, RATE, Result, at_least, versus
from peers.laravel import Laravel


def php_job(bench: Bench) -> Iterator[Result]:
    """One PHP job with one model, under claimtag and under artisan."""
    laravel, jobs = Laravel(bench), bench.scaled(3000)
    sides = {OURS: partial(laravel.claimtag_rate, jobs), "artisan": partial(laravel.artisan_rate, jobs)}
    yield versus("A PHP job with one model, SQLite", RATE, bench.medians(sides), "artisan", at_least(3))
