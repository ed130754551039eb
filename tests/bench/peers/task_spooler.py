"""task-spooler, a queue of shell commands in a server's memory."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import debian
from harness.bench import Bench
from harness.errors import expect
from harness.process import BARE_ENVIRONMENT, output

# Each waiting job holds a connection, and the server accepts fewer than 1,000.
CAPACITY = 800


class TaskSpooler:
    def __init__(self, bench: Bench) -> None:
        self._program = debian.program("tsp", "task-spooler")
        version = output([self._program, "-V"]).partition(" - ")[0]
        bench.settings["task-spooler"] = f"{version}; in memory, output not stored; only the drain is timed"

    def drain_rate(self, jobs: int) -> float:
        # Not a scratch folder, whose path may be too long for a socket.
        with tempfile.TemporaryDirectory() as folder:
            env = {**BARE_ENVIRONMENT, "TS_SOCKET": f"{folder}/socket", "TS_SLOTS": "2", "TMPDIR": folder}
            gate = Path(folder, "gate")
            os.mkfifo(gate)

            def enqueue(*command: str | Path) -> None:
                # The client stays behind to run the job, and would hold a pipe open.
                subprocess.run([self._program, "-n", *command], env=env, stdout=subprocess.DEVNULL, check=True)

            try:
                enqueue("-N", "2", "cat", gate)  # Takes both slots until the queue is full.
                for _ in range(jobs):
                    enqueue("true")
                start = time.perf_counter()
                gate.write_text("")
                output([self._program, "-w"], env=env)
                elapsed = time.perf_counter() - start
                output([self._program, "-w", jobs - 1], env=env)  # The other slot's last job.
                states = [line.split()[1:4] for line in output([self._program, "-l"], env=env).splitlines()]
                expect("jobs that task-spooler ran", states.count(["finished", "stdout", "0"]), jobs + 1)
            finally:
                output([self._program, "-K"], env=env)
        return jobs / elapsed
