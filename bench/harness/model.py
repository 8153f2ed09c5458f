"""What the tables must hold after a backlog, worked out from its records one at a time."""

import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from xxhash import xxh3_64_intdigest

from .database import Database
from .events import NO_PRODUCT, PARTITIONS, Record, Shape, generate

# A partition, and how many of the backlog's records precede this one there.
Place = tuple[int, int]


def payload_hash(record: Record) -> int:
    unsigned = xxh3_64_intdigest(record.value)
    return unsigned - (unsigned >> 63 << 64)


class Backlog:
    """Records, and the rows they make, as PostgreSQL's COPY would print them."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.counts = [0] * PARTITIONS
        self.guard: dict[str, tuple[str, Place]] = {}
        self.dead: list[Place] = []
        self.last_ids: dict[int, str] = {}
        self.order_lines: list[str] = []
        self.payments: list[str] = []
        self._orders: dict[str, tuple[int, str, str]] = {}
        self._views: dict[str, tuple[str, str, dict[str, Any]]] = {}
        for record in records:
            self._apply(record, (record.partition, self.counts[record.partition]))
            self.counts[record.partition] += 1
        self.orders = [row for _, _, row in self._orders.values()]
        self.views = [
            f"{id}\t{first}\t{last}\t{json.dumps(prefs, sort_keys=True)}"
            for id, (first, last, prefs) in self._views.items()
        ]

    def _apply(self, record: Record, place: Place) -> None:
        if record.is_old or record.id in self.guard:
            return
        body = json.loads(record.value.decode()) if record.id else {}
        is_refused = float(body.get("total", 0)) < 0 or body.get("sku") == NO_PRODUCT
        if record.id is None or "customer" not in body or is_refused:
            self.dead.append(place)
            return
        id, version, total, time = body["order_id"], body["version"], body["total"], record.time
        stored_version, placed_at, _ = self._orders.get(id, (0, time, ""))
        outcome = "applied" if stored_version < version else "skipped"
        self.guard[record.id] = (f"{outcome}\t{payload_hash(record)}\t{record.key}", place)
        self.last_ids[record.partition] = record.id
        if outcome == "skipped":
            return
        if record.kind == "OrderViewed":
            first, last, prefs = self._views.get(id, (time, time, {}))
            prefs = {name: it for name, it in (prefs | body["prefs"]).items() if it is not None}
            self._views[id] = (min(first, time), max(last, time), prefs)
            return
        row = f"{id}\t{body['customer']}\t{total}\t{body['currency']}\tplaced\t{version}"
        self._orders[id] = (version, placed_at, f"{row}\t{placed_at}\t{time}")
        if record.kind == "OrderCheckedOut":
            self.order_lines.append(f"{id}\t{version}\t{body['sku']}")
            self.payments.append(f"{body['payment_id']}\t{id}\t{total}\t{time}")


@cache
def backlog(shape: Shape, size: int) -> Backlog:
    return Backlog(generate(shape, size))


@dataclass
class Delivery:
    """A backlog in a topic, read by the group of the same name with a version of a handler."""

    backlog: Backlog
    name: str
    first_offsets: list[int]
    version: str

    def position(self, place: Place) -> str:
        partition, before = place
        return f"{self.name}/{partition}/{self.first_offsets[partition] + before}"

    def guard_rows(self) -> Iterator[str]:
        for id, (row, place) in self.backlog.guard.items():
            yield f"{self.name}\t{id}\t{row}\tkafka\t{self.position(place)}\t{self.version}"


def utc(column: str) -> str:
    return f"""to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"""


def compare(database: Database, what: str, query: str, rows: Iterable[str]) -> None:
    found, expected = database.lines(query), set(rows)
    if len(found) != len(expected) or set(found) != expected:
        sys.exit(
            f"{database.contender} left the wrong {what}: {len(found)} rows, "
            f"where the model has {len(expected)}.\n"
            f"Missing: {sorted(expected.difference(found))[:3]}\n"
            f"Unexpected: {sorted(set(found) - expected)[:3]}"
        )


def check(database: Database, *deliveries: Delivery) -> None:
    """Ends the benchmark unless the tables hold these deliveries and nothing else."""
    compare(
        database,
        "guard rows",
        f"""SELECT consumer_group, event_id, outcome, payload_hash, aggregate_id, source_type,
                   source_position, plugin_version
            FROM semel.processed_event WHERE processed_at >= '{database.cleared_at}'""",
        (row for each in deliveries for row in each.guard_rows()),
    )
    check_tables(database, *deliveries)


def check_tables(database: Database, *deliveries: Delivery) -> None:
    """The same for all tables but the guard."""

    position = "concat_ws('/', topic, record_partition, record_offset)"
    compare(
        database,
        "orders",
        f"""SELECT id, customer, total, currency, status, version, {utc("placed_at")},
                   {utc("updated_at")} FROM orders""",
        (row for each in deliveries for row in each.backlog.orders),
    )
    compare(
        database,
        "order lines",
        "SELECT order_id, line, sku FROM order_lines",
        (row for each in deliveries for row in each.backlog.order_lines),
    )
    compare(
        database,
        "payments",
        f"SELECT id, order_id, amount, {utc('paid_at')} FROM payments",
        (row for each in deliveries for row in each.backlog.payments),
    )
    compare(
        database,
        "views",
        f"SELECT order_id, {utc('first_seen')}, {utc('last_seen')}, prefs FROM order_views",
        (row for each in deliveries for row in each.backlog.views),
    )
    compare(
        database,
        "dead letters",
        f"""SELECT {position} FROM dead_letter UNION ALL
            SELECT {position} FROM semel.failed_event WHERE status = 'dead'""",
        (each.position(place) for each in deliveries for place in each.backlog.dead),
    )
