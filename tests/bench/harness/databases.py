"""Throwaway databases, reached through their own clients so that claimtag is never its own witness."""

import os
import sqlite3
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import unquote, urlsplit

from harness import debian
from harness.errors import BenchError
from harness.process import Command, output


def unique_name() -> str:
    return f"claimtag_bench_{uuid.uuid4().hex[:8]}"


class SqlDatabase(ABC):
    name: ClassVar[str]
    url: str

    @abstractmethod
    def query(self, sql: str) -> str:
        """Run one statement, and return the first value that it selects, if any."""

    def count(self, rows: str) -> int:
        return int(self.query(f"select count(*) from {rows}"))


class Sqlite(SqlDatabase):
    name = "SQLite"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.url = str(path)

    def query(self, sql: str) -> str:
        # A connection left open would spare the timed process its checkpoint on closing.
        with closing(self.connect()) as connection:
            row = connection.execute(sql).fetchone()
        return str(row[0]) if row else ""

    def connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, isolation_level=None, timeout=60)

    def use_wal(self) -> None:
        self.query("pragma journal_mode = wal")


class SqlServer(SqlDatabase):
    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def settings(self) -> str:
        """Its version and durability."""

    @contextmanager
    def throwaway(self) -> Iterator[Self]:
        name = unique_name()
        self.query(f"create database {name}")
        try:
            yield type(self)(urlsplit(self.url)._replace(path=f"/{name}").geturl())
        finally:
            self.query(f"drop database {name}")


class Postgres(SqlServer):
    name = "PostgreSQL"

    def query(self, sql: str) -> str:
        return output([debian.program("psql", "postgresql-client"), "-XqAt", "--command", sql, self.url])

    def settings(self) -> str:
        version, fsync, commit = (
            self.query(f"show {name}") for name in ("server_version", "fsync", "synchronous_commit")
        )
        return f"{version}; fsync={fsync}, synchronous_commit={commit}; no TLS"


class Mysql(SqlServer):
    name = "MySQL"

    def query(self, sql: str) -> str:
        url = urlsplit(self.url)
        login = [f"--host={url.hostname}", f"--port={url.port or 3306}", f"--user={unquote(url.username or '')}"]
        client = [str(debian.program("mysql", "mariadb-client")), "--no-defaults", "--protocol=tcp", *login]
        command = [*client, f"--database={url.path[1:]}", "--batch", "--skip-column-names", "--execute", sql]
        return output(command, env={"MYSQL_PWD": unquote(url.password or "")})

    def settings(self) -> str:
        flush = "innodb_flush_log_at_trx_commit"
        return self.query(f"select concat(version(), '; {flush}=', @@{flush})")


@dataclass(frozen=True)
class Redis:
    name: ClassVar[str] = "Redis"
    url: str
    prefix: str = ""

    @contextmanager
    def throwaway(self) -> Iterator[Self]:
        """Redis cannot create a database, so a run gets a prefix, and removes only its own keys."""
        keyspace = type(self)(self.url, f"{unique_name()}:")
        try:
            yield keyspace
        finally:
            remove = "for _, key in ipairs(redis.call('keys', ARGV[1])) do redis.call('del', key) end"
            self.call("eval", remove, 0, f"{keyspace.prefix}*")

    def call(self, *arguments: str | int) -> str:
        password = {"REDISCLI_AUTH": self._password} if self._password else {}
        return output([*self._client("redis-cli", "-n"), "-e", *arguments], env=password)

    def rate(self, times: int, *command: str) -> float:
        """How often a second one client can run this command, awaiting each answer."""
        password = ["-a", self._password] if self._password else []
        client = [*self._client("redis-benchmark", "--dbnum"), *password]
        table = output([*client, "--csv", "-c", 1, "-n", times, *command])
        return float(table.splitlines()[-1].split('","')[1])

    @property
    def _password(self) -> str:
        return unquote(urlsplit(self.url).password or "")

    def _client(self, program: str, database_flag: str) -> Command:
        # Not -u, which takes the empty user of redis://:password@host for a name.
        url = urlsplit(self.url)
        address = ["-h", url.hostname or "", "-p", str(url.port or 6379), database_flag, url.path[1:] or "0"]
        user = ["--user", unquote(url.username)] if url.username else []
        return [debian.program(program, "redis-tools"), *address, *user]

    def waiting_jobs(self) -> int:
        queue = f"{self.prefix}queues:default"
        sizes = [("llen", queue), ("zcard", f"{queue}:delayed"), ("zcard", f"{queue}:reserved")]
        return sum(int(self.call(*size)) for size in sizes)

    def settings(self) -> str:
        version = self.call("info", "server").partition("redis_version:")[2].split()[0]
        values = (self.call("config", "get", name).partition("\n") for name in ("appendonly", "appendfsync", "save"))
        return f"{version}; " + ", ".join(f"{name}={value or 'none'}" for name, _, value in values)


Server = SqlServer | Redis


def server_url(variable: str) -> str:
    if url := os.environ.get(variable):
        return url
    raise BenchError(f"{variable} is not set: run `sh tests/servers.sh python3 tests/bench/run.py`")


def postgres_server() -> Postgres:
    """Without TLS, which we would use when offered and graphile-worker would not."""
    return Postgres(urlsplit(server_url("CLAIMTAG_TEST_POSTGRES"))._replace(query="sslmode=disable").geturl())


def mysql_server() -> Mysql:
    return Mysql(server_url("CLAIMTAG_TEST_MYSQL"))


def redis_server() -> Redis:
    return Redis(server_url("CLAIMTAG_TEST_REDIS"))
