"""The orders, the jobs that work on them, and the payload that peers carry instead."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from harness.bench import PROGRAMS

ORDERS = 1000
HANDLER = PROGRAMS / "serve_handler.py"

CREATE_ORDERS = """
    create table orders (
        id integer primary key, customer varchar(40) not null, total integer not null, status varchar(20) not null,
        shipped integer not null, deleted_at timestamp null
    )"""
INSERT_ORDERS = "insert into orders values " + ", ".join(
    f"({order}, 'Customer {order}', {order * 10}, 'new', 0, null)" for order in range(1, ORDERS + 1)
)

# About the size of the envelope that `dispatch` writes for one tag. One long string is the cheapest JSON to handle.
PEER_PAYLOAD = json.dumps({"order": 1, "padding": "x" * 575}, separators=(",", ":"))


@dataclass(frozen=True)
class Job:
    name: str
    keys: Mapping[str, object]

    @property
    def counts_shipments(self) -> bool:
        return "sql" in self.keys

    def toml(self) -> str:
        # Strings, integers and arrays of them are written alike in JSON and TOML.
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in self.keys.items()]
        return "\n".join([*lines, "[args]", 'order = { model = "Order" }', ""])


# A further argument, to make a job large.
NOTE = 'note = { type = "string", default = "" }\n'

SQL = Job("ShipOrder", {"sql": "update orders set shipped = shipped + 1 where id = :order_id"})
# An odd order breaks the column's NOT NULL.
SQL_HALF_FAILING = Job(
    "ShipOrder", {"sql": "update orders set shipped = case when id % 2 = 0 then shipped + 1 end where id = :order_id"}
)
RUN = Job("ShipOrder", {"run": ["true"]})
SERVE = Job("ShipOrder", {"serve": [sys.executable, str(HANDLER)]})
SERVE_STAMPING = Job("ShipOrder", {"serve": [sys.executable, str(HANDLER), "--stamp"]})


def serve_prefetching(prefetch: int) -> Job:
    return Job(SERVE.name, {**SERVE.keys, "prefetch": prefetch, "tries": 3})
