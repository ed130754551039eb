"""The fixture Laravel app, whose queue either artisan or claimtag drains."""

import shutil

from harness import debian
from harness.bench import REPOSITORY, Bench
from harness.databases import Sqlite
from harness.errors import expect
from harness.process import Command, output, seconds
from harness.project import expect_done_lines

APP = REPOSITORY / "fixtures/laravel-app"
HAS_FRAMEWORK = "echo (int) (extension_loaded('pdo_sqlite') && stream_resolve_include_path('Illuminate/autoload.php'));"
VERSION = (
    "require 'Illuminate/autoload.php'; echo Illuminate\\Foundation\\Application::VERSION, ' on PHP ', PHP_VERSION;"
)
ARTISAN = ("php", "artisan")


class Laravel:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        php = debian.program("php", "php-cli")
        if output([php, "-r", HAS_FRAMEWORK]) != "1":
            debian.install("php-laravel-framework", "php-sqlite3")
        bench.settings["Laravel"] = (
            f"{output([php, '-r', VERSION])}; WAL, with SQLite's default of an fsync on every commit; "
            "timed as a whole process, on a job that restores one model"
        )

    def _drain_rate(self, worker: Command, jobs: int) -> float:
        with self._bench.scratch() as folder:
            app, log = folder / "app", folder / "worker.log"
            shutil.copytree(APP, app, ignore=shutil.ignore_patterns("*.sqlite*", "*.log"))
            output([*ARTISAN, "app:setup"], cwd=app)
            database = Sqlite(app / "database/database.sqlite")
            database.use_wal()
            output([*ARTISAN, "app:dispatch", "ship:1", f"--count={jobs}"], cwd=app)
            elapsed = seconds([*worker, "--stop-when-empty"], log, cwd=app)
            expect("orders shipped", (app / "storage/journal.log").read_text().count("order 1, total 100\n"), jobs)
            expect("jobs in the queue", database.count("jobs"), 0)
            if worker[0] == self._bench.binary:
                expect_done_lines(log, jobs)
        return jobs / elapsed

    def artisan_rate(self, jobs: int) -> float:
        # Otherwise it sleeps for three seconds before it sees that it should stop.
        return self._drain_rate([*ARTISAN, "queue:work", "--sleep=0"], jobs)

    def claimtag_rate(self, jobs: int) -> float:
        return self._drain_rate([self._bench.binary, "queue:work"], jobs)
