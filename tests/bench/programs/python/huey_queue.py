"""Usage: huey_queue.py fill DATABASE COUNT PAYLOAD | drain DATABASE COUNT"""

import json
import sys
import threading
import time

from huey import SqliteHuey


def fill(path: str, count: int, payload: str) -> None:
    huey = SqliteHuey(filename=path, results=False, fsync=False)  # Filling is not timed.
    ship = huey.task(name="ship")(lambda _order: None)
    order = json.loads(payload)
    for _ in range(count):
        ship(order)
    huey.storage.close()


def drain(path: str, count: int) -> None:
    """Print how many jobs ran, and in how many seconds."""
    huey = SqliteHuey(filename=path, results=False)
    finished = threading.Event()
    done = 0

    def ship(_order: object) -> None:
        nonlocal done
        done += 1
        if done == count:
            finished.set()

    huey.task(name="ship")(ship)
    consumer = huey.create_consumer(workers=1, periodic=False)
    start = time.perf_counter()
    consumer.start()
    finished.wait()
    print(done, time.perf_counter() - start)


if __name__ == "__main__":
    action, database, jobs, *rest = sys.argv[1:]
    if action == "fill":
        fill(database, int(jobs), rest[0])
    else:
        drain(database, int(jobs))
