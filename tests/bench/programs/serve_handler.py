"""The `serve` handler of every case. With --stamp, it prints the moment at which each job reaches it."""

import json
import os
import sys
import time

REPLIES = 3


def main() -> None:
    stamp = "--stamp" in sys.argv
    for line in sys.stdin.buffer:
        if stamp:
            print("started", time.time_ns(), flush=True)
        job = json.loads(line.decode())
        order = job["args"]["order"]
        # The total is in no payload, so a job is done only if its tag was redeemed.
        status = "done" if order["total"] == order["id"] * 10 else "fail"
        os.write(REPLIES, f'{{"uuid":"{job["uuid"]}","status":"{status}"}}\n'.encode())


if __name__ == "__main__":
    main()
