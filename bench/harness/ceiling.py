"""postgres_ceiling: spring_batch's two statements, with every argument encoded beforehand."""

import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format

from .consumer import NO_PLUGIN
from .database import Database, connect, statement
from .events import PARTITIONS, Record
from .meter import Meter, Row, progress
from .model import Backlog, Delivery, check, payload_hash
from .topic import new_name

# The counts that share the partitions evenly.
CONNECTIONS = [2, 3, 6]
# Up to spring_batch's poll. With no bound, the best batch is the backlog, each order written once.
BATCH_SIZES = [2_000, 10_000]


@dataclass
class Call:
    sql: bytes
    types: Sequence[int] | None
    values: Sequence[Any]
    # The second statement is prepared from what the first will grant, so that is checked.
    rows: int

    @classmethod
    def of(cls, name: str, arguments: list[Any], rows: int) -> "Call":
        sql = statement(name, *(f"${number + 1}" for number in range(len(arguments))))
        encoder = Transformer()
        values = encoder.dump_sequence(arguments, [PyFormat.BINARY] * len(arguments))
        return cls(sql.encode(), encoder.types, values, rows)

    def run(self, connection: psycopg.Connection[Any]) -> None:
        formats = [Format.BINARY] * len(self.values)
        result = connection.pgconn.exec_params(self.sql, self.values, self.types, formats)
        if result.status == ExecStatus.FATAL_ERROR or result.command_tuples != self.rows:
            sys.exit(f"postgres_ceiling did not write {self.rows} rows. {result.error_message!r}")


def transactions(
    delivery: Delivery, records: list[Record], batch_size: int
) -> Iterator[list[Call]]:
    """For the records of one partition."""
    claimed: set[str | None] = set()
    for start in range(0, len(records), batch_size):
        claims: dict[str | None, tuple[Any, ...]] = {}
        orders: dict[str, tuple[Any, ...]] = {}
        claimed_before = len(claimed)
        for offset, record in enumerate(records[start : start + batch_size], start):
            position = delivery.position((record.partition, offset))
            claims.setdefault(record.id, (record.id, payload_hash(record), record.key, position))
            if record.id in claimed:
                continue
            claimed.add(record.id)
            body, time = json.loads(record.value), datetime.fromisoformat(record.time)
            placed_at = orders[record.key][-2] if record.key in orders else time
            values = (body["customer"], Decimal(body["total"]), body["currency"], body["version"])
            orders[record.key] = (UUID(record.key), *values, placed_at, time)
        arguments = [delivery.name, delivery.version, *columns(claims)]
        calls = [Call.of("guard/claim_many", arguments, len(claimed) - claimed_before)]
        if orders:
            calls.append(Call.of("upsert_many", columns(orders), len(orders)))
        yield calls


def columns(rows: dict[Any, tuple[Any, ...]]) -> list[list[Any]]:
    return [list(column) for column in zip(*(rows[key] for key in sorted(rows)), strict=True)]


class Ceiling:
    def __init__(self, database: Database, backlog: Backlog, fixed: list[int] | None) -> None:
        self.database = database
        self.delivery = Delivery(backlog, new_name(), [0] * PARTITIONS, NO_PLUGIN)
        self.candidates = [(count, size) for size in BATCH_SIZES for count in CONNECTIONS]
        if fixed:
            self.candidates = [(fixed[0], fixed[1])]
        partitions = [
            [record for record in backlog.records if record.partition == partition]
            for partition in range(PARTITIONS)
        ]
        self.prepared = {
            size: [list(transactions(self.delivery, records, size)) for records in partitions]
            for size in {size for _, size in self.candidates}
        }

    def drain(self) -> Row:
        """The first call, the warm-up, tries every candidate. Later ones run the fastest."""
        if len(self.candidates) == 1:
            return self._drain(*self.candidates[0])
        rows = {each: progress("  candidate", self._drain(*each)) for each in self.candidates}
        self.candidates = [max(rows, key=lambda each: rows[each]["events_per_second"])]
        return rows[self.candidates[0]]

    def _drain(self, count: int, size: int) -> Row:
        def work(number: int) -> None:
            for partition in self.prepared[size][number::count]:
                for calls in partition:
                    with connections[number].transaction():
                        for call in calls:
                            call.run(connections[number])

        with ExitStack() as stack, ThreadPoolExecutor(count) as threads:
            connections = [stack.enter_context(connect(self.database.name)) for _ in range(count)]
            self.database.settle()
            meter = Meter()
            list(threads.map(work, range(count)))
            row = meter.stop(len(self.delivery.backlog.records))
        check(self.database, self.delivery)
        self.database.clear()
        return {**row, "connections": count, "batch_size": size}
