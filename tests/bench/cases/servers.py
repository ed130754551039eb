"""A Python `serve` handler on PostgreSQL, MySQL and Redis. Both sides share a server, and so its durability."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from cases.scale import DELAYED, drain_behind
from harness.bench import Bench, Sides
from harness.databases import Server, mysql_server, postgres_server, redis_server
from harness.project import fresh_drain_rate, new_project
from harness.results import OURS, RATE, Peer, Result, at_least, fastest, versus
from harness.workload import SERVE, Job, serve_prefetching
from peers import bare_claims
from peers.bullmq import Bullmq
from peers.graphile import Graphile

SINGLE_JOBS = 10_000
BATCHED_JOBS = 100_000
# BullMQ takes three times as long over a job as graphile-worker does.
REDIS_BATCHED_JOBS = 50_000
WAVE = 10_000
PREFETCHING = {f"`prefetch = {prefetch}`": serve_prefetching(prefetch) for prefetch in (256, 1024)}

AnyServer = TypeVar("AnyServer", bound=Server)


def noted(bench: Bench, server: AnyServer) -> AnyServer:
    bench.settings[server.name] = server.settings()
    return server


def drain_rate(bench: Bench, server: Server, job: Job, jobs: int) -> float:
    with server.throwaway() as store:
        return fresh_drain_rate(bench, job, jobs, store=store)


def one_at_a_time(bench: Bench, server: Server, jobs: int, theirs: Sides) -> Iterator[Result]:
    rates = bench.medians({OURS: partial(drain_rate, bench, server, SERVE, jobs), **theirs}, repeats=3)
    for peer in theirs:
        target = None if peer == bare_claims.NAME else at_least(2)
        yield versus(f"{server.name}: Python `serve`, one at a time", RATE, rates, peer, target)


def best_against_best(bench: Bench, server: Server, jobs: int, theirs: Sides) -> Result:
    ours = {name: partial(drain_rate, bench, server, job, jobs) for name, job in PREFETCHING.items()}
    rates = bench.medians({**ours, **theirs})
    handler, peer = fastest(rates, ours), fastest(rates, theirs)
    return Result(
        f"{server.name}: Python `serve`, {handler}", RATE, rates[handler], Peer(peer, rates[peer]), at_least(2)
    )


def postgres_single(bench: Bench) -> Iterator[Result]:
    """One job at a time on PostgreSQL, against graphile-worker and against the server's limit."""
    server, jobs = noted(bench, postgres_server()), bench.scaled(SINGLE_JOBS)
    theirs: Sides = {
        "graphile-worker": partial(Graphile(bench, server).drain_rate, jobs),
        bare_claims.NAME: partial(bare_claims.postgres_rate, bench, server, jobs),
    }
    return one_at_a_time(bench, server, jobs, theirs)


def postgres_batched(bench: Bench) -> Iterator[Result]:
    """`prefetch` on PostgreSQL, against graphile-worker's best batching."""
    server, jobs = noted(bench, postgres_server()), bench.scaled(BATCHED_JOBS)
    yield best_against_best(bench, server, jobs, Graphile(bench, server).batched_drains(jobs))


def redis_single(bench: Bench) -> Iterator[Result]:
    """One job at a time on Redis, against BullMQ and against the server's limit."""
    server, jobs = noted(bench, redis_server()), bench.scaled(SINGLE_JOBS)
    theirs: Sides = {
        "BullMQ": partial(Bullmq(bench, server).drain_rate, jobs),
        bare_claims.NAME: partial(bare_claims.redis_rate, bench, server, jobs),
    }
    return one_at_a_time(bench, server, jobs, theirs)


def redis_batched(bench: Bench) -> Iterator[Result]:
    """`prefetch` on Redis, against BullMQ's best concurrency."""
    server, jobs = noted(bench, redis_server()), bench.scaled(REDIS_BATCHED_JOBS)
    yield best_against_best(bench, server, jobs, Bullmq(bench, server).batched_drains(jobs))


def behind_delayed(bench: Bench, server: Server) -> Iterator[Result]:
    with (
        noted(bench, server).throwaway() as loaded_store,
        server.throwaway() as clear_store,
        new_project(bench, loaded_store) as loaded,
        new_project(bench, clear_store) as clear,
    ):
        yield drain_behind(bench, DELAYED, loaded, clear, serve_prefetching(64), WAVE)


def postgres_delayed(bench: Bench) -> Iterator[Result]:
    """Claims behind 1,000,000 delayed jobs on PostgreSQL."""
    return behind_delayed(bench, postgres_server())


def mysql_delayed(bench: Bench) -> Iterator[Result]:
    """Claims behind 1,000,000 delayed jobs on MySQL or MariaDB."""
    return behind_delayed(bench, mysql_server())


def redis_delayed(bench: Bench) -> Iterator[Result]:
    """Claims behind 1,000,000 delayed jobs on Redis."""
    return behind_delayed(bench, redis_server())
