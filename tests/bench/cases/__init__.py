"""Every case, by group. A case's name is its function's, with hyphens."""

from collections.abc import Callable, Iterator

from cases import fan_out, growth, inspector, laravel, large_jobs, observe, scale, servers, sqlite, start_up, wake_up
from harness.bench import Bench
from harness.results import Result

Case = Callable[[Bench], Iterator[Result]]

GROUPS: dict[str, list[Case]] = {
    "start-up": [start_up.dispatch, start_up.empty_once],
    "sqlite": [
        sqlite.sql,
        sqlite.serve_prefetch,
        sqlite.serve_single,
        sqlite.run,
        wake_up.wake_up,
        scale.behind_delayed,
        scale.behind_throttled,
        scale.behind_handlerless,
        scale.million_jobs,
    ],
    "fan-out": [fan_out.bulk_dispatch, fan_out.bulk_memory, fan_out.batch, fan_out.batch_failing],
    "inspect": [inspector.inspect_size],
    "servers": [
        servers.postgres_single,
        servers.postgres_batched,
        servers.redis_single,
        servers.redis_batched,
        servers.postgres_delayed,
        servers.mysql_delayed,
        servers.redis_delayed,
        large_jobs.large_jobs,
    ],
    "laravel": [laravel.php_job],
    "observe": [observe.history_cost, observe.dashboard_cost, observe.first_pages],
    "growth": [growth.sqlite_growth, growth.postgres_growth, growth.mysql_growth, growth.redis_growth],
}


def name_of(case: Case) -> str:
    return case.__name__.replace("_", "-")
