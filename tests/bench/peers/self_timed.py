"""Reading the figure of a peer that times itself."""

from harness.errors import expect
from harness.process import Command, output


def reported_rate(command: Command, jobs: int) -> float:
    """Run a program that prints how many jobs it handled and in how many seconds."""
    handled, seconds = output(command).split()
    expect("jobs that the peer handled", int(handled), jobs)
    return jobs / float(seconds)
