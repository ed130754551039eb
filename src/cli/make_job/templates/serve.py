"""Handles jobs one after another. An exception fails the job, not the process."""

import json
import sys
import traceback
from typing import Any


def handle(job: dict[str, Any]) -> None:
    print(f"running {job['job']} with {json.dumps(job['args'])}")


def serve() -> None:
    with open(3, "w", buffering=1) as replies:
        for line in sys.stdin.buffer:
            job = json.loads(line)
            # Other statuses: "fail" (no retry), and "release" with "after" in seconds.
            reply = {"uuid": job["uuid"], "status": "done"}
            try:
                handle(job)
            except Exception as error:
                traceback.print_exc()
                reply |= {"status": "error", "message": f"{type(error).__name__}: {error}"}
            sys.stdout.flush()
            replies.write(json.dumps(reply) + "\n")


if __name__ == "__main__":
    serve()
