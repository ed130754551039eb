"""The most that a worker could do one job at a time: each server's own benchmark tool, claiming with no handler."""

import re

from harness import debian
from harness.bench import Bench
from harness.databases import Postgres, Redis
from harness.errors import BenchError, expect
from harness.process import output
from harness.project import new_project
from harness.workload import ORDERS, SERVE

NAME = "bare claims, with no handler"

PGBENCH = f"""\\set id :id + 1
\\set order_id :id % {ORDERS} + 1
with ended as (delete from jobs where id = :id - 1),
    taken as (update jobs set reserved_at = 1, attempts = attempts + 1 where id = :id returning payload)
select * from taken, orders where orders.id = :order_id;
"""
LUA = """local job = redis.call('lpop', KEYS[1])
redis.call('del', KEYS[2])
redis.call('zadd', KEYS[2], '1', job)
return job"""


def postgres_rate(bench: Bench, server: Postgres, jobs: int) -> float:
    bench.settings["Bare claims on PostgreSQL"] = (
        "pgbench; one prepared statement deletes a job, reserves the next by its id and selects an order"
    )
    with server.throwaway() as store, new_project(bench, store) as project:
        project.dispatch(SERVE, jobs)
        script = project.root / "claim.sql"
        script.write_text(PGBENCH)
        flags = ["--no-vacuum", "--protocol=prepared", "--define=id=0", f"--transactions={jobs}", f"--file={script}"]
        report = output([debian.program("pgbench", "postgresql"), *flags, store.url])
        project.expect_waiting(1)
    if rate := re.search(r"^tps = ([\d.]+)", report, re.MULTILINE):
        return float(rate[1])
    raise BenchError(f"pgbench gave no rate: {report}")


def redis_rate(bench: Bench, server: Redis, jobs: int) -> float:
    bench.settings["Bare claims on Redis"] = (
        "redis-benchmark; one script drops a job and moves the next to the reserved set, without counting an attempt"
    )
    with server.throwaway() as store, new_project(bench, store) as project:
        project.dispatch(SERVE, jobs)
        queue = f"{store.prefix}queues:default"
        rate = store.rate(jobs, "evalsha", store.call("script", "load", LUA), "2", queue, f"{queue}:reserved")
        expect("jobs left", store.waiting_jobs(), 1)
        return rate
