"""Handles one job. An exception, or any exit status but 0, is a failure."""

import json
import sys
from typing import Any


def handle(job: dict[str, Any]) -> None:
    print(f"running {job['job']} with {json.dumps(job['args'])}")


if __name__ == "__main__":
    handle(json.load(sys.stdin.buffer))
