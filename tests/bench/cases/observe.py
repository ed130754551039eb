"""What watching costs: the history, an open dashboard, and pages of a very long queue."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.request import ProxyHandler, Request, build_opener

from harness.bench import Bench
from harness.process import output, spawn_milliseconds, started
from harness.project import Project, new_project
from harness.results import OURS, RATE, Result, at_least, at_most, versus
from harness.workload import SQL, Job

WITHOUT = "without it"
EMPTY = "an empty queue"
REFRESH_SECONDS = 2
PAGES = ["overview", "jobs", "failed", "causes", "history", "batches", "workers"]
LISTINGS = ["queue:list", "queue:failed", "queue:history", "batch:list"]
FAILING = Job("Broken", {"sql": "update orders set shipped = null where id = :order_id"})
DIRECT = build_opener(ProxyHandler({}))


def fetch(request: str | Request) -> None:
    with DIRECT.open(request) as response:
        response.read()


@contextmanager
def dashboard(project: Project) -> Iterator[str]:
    log = project.root / "dashboard.log"
    with started(project.command("queue:dashboard", "-q"), log) as server:
        server.wait_until("the dashboard's address", lambda: log.read_text().endswith("/\n"))
        yield log.read_text().strip()


@contextmanager
def open_page(project: Project) -> Iterator[None]:
    """Ask for the overview as the page does."""
    closed = threading.Event()

    def refresh(url: str) -> None:
        while not closed.is_set():
            fetch(f"{url}api/overview")
            closed.wait(REFRESH_SECONDS)

    with dashboard(project) as url:
        page = threading.Thread(target=refresh, args=[url])
        page.start()
        try:
            yield
        finally:
            closed.set()
            page.join()


def history_cost(bench: Bench) -> Iterator[Result]:
    """The fastest drain, with and without its history."""
    jobs = bench.scaled(200_000)

    def rate(settings: str) -> float:
        with new_project(bench) as project:
            (project.root / ".env").write_text(settings)
            project.dispatch(SQL, jobs)
            return project.drain_rate(SQL, jobs)

    rates = bench.medians({OURS: partial(rate, ""), WITHOUT: partial(rate, "CLAIMTAG_HISTORY_AGE=0\n")})
    yield versus("SQLite: draining with history", RATE, rates, WITHOUT, at_least(0.9))


def dashboard_cost(bench: Bench) -> Iterator[Result]:
    """Draining 1,000,000 jobs with and without an open dashboard."""
    jobs = bench.scaled(1_000_000)

    def rate(is_watched: bool) -> float:
        with new_project(bench) as project:
            output(project.command("migrate"))
            project.dispatch(SQL, jobs)
            if not is_watched:
                return project.drain_rate(SQL, jobs)
            with open_page(project):
                return project.drain_rate(SQL, jobs)

    rates = bench.medians({OURS: partial(rate, True), WITHOUT: partial(rate, False)})
    yield versus("SQLite: draining with a dashboard open", RATE, rates, WITHOUT, at_least(0.95))


def page_milliseconds(url: str, page: str) -> float:
    # Any action makes the dashboard count afresh.
    fetch(Request(f"{url}do/resume?all=1", method="POST", headers={"X-Claimtag": "1"}))
    start = time.perf_counter()
    fetch(f"{url}api/{page}")
    return (time.perf_counter() - start) * 1000


def listing_milliseconds(project: Project, listing: str) -> float:
    limit = [] if listing == "batch:list" else ["--limit=50"]
    return spawn_milliseconds(project.command(listing, *limit), project.root / "listing.log")


def first_pages(bench: Bench) -> Iterator[Result]:
    """Each page and listing with 1,000,000 waiting and 100,000 failed jobs."""
    waiting, failed = bench.scaled(1_000_000), bench.scaled(100_000)

    def compare(name: str, loaded: Callable[[], float], clear: Callable[[], float]) -> Result:
        figures = bench.medians({OURS: loaded, EMPTY: clear}, repeats=3)
        return versus(f"{name}: {waiting:,} waiting, {failed:,} failed", "ms", figures, EMPTY, at_most(100))

    with new_project(bench) as full, new_project(bench) as empty:
        for project in (full, empty):
            output(project.command("migrate"))
        full.dispatch(FAILING, failed)
        full.drain_rate(FAILING, failed, failing=failed)
        full.dispatch(SQL, waiting)
        for name in LISTINGS:
            yield compare(name, partial(listing_milliseconds, full, name), partial(listing_milliseconds, empty, name))
        with dashboard(full) as full_url, dashboard(empty) as empty_url:
            for page in PAGES:
                loaded, clear = (partial(page_milliseconds, url, page) for url in (full_url, empty_url))
                yield compare(f"dashboard {page}", loaded, clear)
