"""xargs and GNU parallel, which start a process per line of a file and keep no queue."""

from harness import debian
from harness.bench import Bench
from harness.process import output, seconds


class Launcher:
    def __init__(self, bench: Bench, name: str, package: str, *flags: str) -> None:
        self._bench = bench
        self._command = [str(debian.program(name, package)), *flags]
        bench.settings[name] = f"{output([name, '--version']).splitlines()[0]}; stores nothing"

    def rate(self, jobs: int) -> float:
        """Either exits 0 only if it ran every line and each succeeded."""
        with self._bench.scratch() as folder:
            lines = folder / "lines"
            lines.write_text("".join(f"{line}\n" for line in range(jobs)))
            # With exactly one argument, `true` loads its locale to look for --help, which ours would not.
            return jobs / seconds([*self._command, "-a", lines, "true", "order"], folder / "log")


def xargs(bench: Bench) -> Launcher:
    return Launcher(bench, "xargs", "findutils", "-P2", "-n1")


def parallel(bench: Bench) -> Launcher:
    return Launcher(bench, "parallel", "parallel", "--plain", "--ungroup", "-j2")
