"""Running and timing programs."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import BenchError

Command = Sequence[str | int | Path]
Environment = Mapping[str, str]

# Nothing else is passed on, so that a developer's CLAIMTAG_DATABASE or DB_HOST cannot redirect a run.
BARE_ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
PATIENCE_SECONDS = 300
STOP_SECONDS = 10


def words(command: Command) -> list[str]:
    return [str(word) for word in command]


def failure(command: Command, status: int | None, said: str) -> BenchError:
    # The arguments stay out of the message, since a URL among them may hold a password.
    return BenchError(f"{Path(str(command[0])).name} ended with status {status}: {said[-2000:].strip()}")


def output(
    command: Command, cwd: Path | None = None, env: Environment | None = None, timeout: int | None = PATIENCE_SECONDS
) -> str:
    """Run a program that must succeed, and return what it printed."""
    try:
        result = subprocess.run(
            words(command),
            cwd=cwd,
            env={**BARE_ENVIRONMENT, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{command[0]} was still running after {timeout}s") from None
    if result.returncode:
        raise failure(command, result.returncode, result.stdout + result.stderr)
    return result.stdout.strip()


class Process:
    """A running program, with everything that it prints going to `log`."""

    def __init__(self, command: Command, log: Path, cwd: Path | None, env: Environment | None) -> None:
        self.command = command
        self.log = log
        with log.open("wb") as file:
            self._started = time.perf_counter()
            self._child = subprocess.Popen(
                words(command),
                cwd=cwd,
                env={**BARE_ENVIRONMENT, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def finish(self, status: int = 0) -> float:
        """Wait for it to exit with `status`, and return the seconds since its start."""
        # Popen.wait polls when given a timeout, which would round the figure up.
        watchdog = threading.Timer(PATIENCE_SECONDS, self._signal, [signal.SIGKILL])
        watchdog.start()
        try:
            self._child.wait()
            seconds = time.perf_counter() - self._started
        finally:
            watchdog.cancel()
        if self._child.returncode != status:
            raise self._failure()
        return seconds

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if not self.running:
                raise self._failure()
            if time.monotonic() > deadline:
                raise BenchError(f"waited {PATIENCE_SECONDS}s for {what}")
            time.sleep(0.002)

    def stop(self) -> None:
        if self.running:
            self._signal(signal.SIGTERM)
        try:
            self._child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._signal(signal.SIGKILL)
            self._child.wait()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _failure(self) -> BenchError:
        return failure(self.command, self._child.returncode, self.log.read_text(errors="replace"))


@contextmanager
def started(command: Command, log: Path, cwd: Path | None = None, env: Environment | None = None) -> Iterator[Process]:
    process = Process(command, log, cwd, env)
    try:
        yield process
    finally:
        process.stop()


def seconds(command: Command, log: Path, cwd: Path | None = None, env: Environment | None = None) -> float:
    """Time a whole process."""
    with started(command, log, cwd, env) as process:
        return process.finish()


def spawn_milliseconds(command: Command, log: Path) -> float:
    """Time a program so short that `subprocess` would be much of the figure. Its path must be absolute."""
    arguments = words(command)
    with log.open("ab") as file:
        redirections = [(os.POSIX_SPAWN_DUP2, file.fileno(), descriptor) for descriptor in (1, 2)]
        start = time.perf_counter()
        pid = os.posix_spawn(arguments[0], arguments, BARE_ENVIRONMENT, file_actions=redirections)
        _, status = os.waitpid(pid, 0)
        elapsed = time.perf_counter() - start
    if status:
        raise failure(command, os.waitstatus_to_exitcode(status), log.read_text(errors="replace"))
    return elapsed * 1000
