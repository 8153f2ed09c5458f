"""postgres_ceiling: the cheapest statements that do the work, with all input encoded beforehand."""

import json
import statistics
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
# For each candidate. With one, a fast moment of the machine can choose a slow candidate.
TRIALS = 3


@dataclass
class Call:
    sql: bytes
    types: Sequence[int] | None
    values: Sequence[Any]
    # A batch is prepared for the duplicates that it will find, so their number is checked.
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
            sys.exit(f"postgres_ceiling expected {self.rows} rows. {result.error_message!r}")


@dataclass
class Batch:
    """COPY is the cheapest insert. If two writers raced, the primary key would refuse one."""

    find_duplicates: Call
    guard_rows: bytes
    upsert: Call | None

    def commit(self, connection: psycopg.Connection[Any]) -> None:
        with connection.transaction():
            self.find_duplicates.run(connection)
            with connection.cursor().copy(statement("guard/copy")) as copy:
                copy.write(self.guard_rows)
            if self.upsert:
                self.upsert.run(connection)


def batches(delivery: Delivery, records: list[Record], size: int) -> Iterator[Batch]:
    """For the records of one partition. Sorted rows find their index pages in the cache."""
    claimed: set[str | None] = set()
    for start in range(0, len(records), size):
        batch = records[start : start + size]
        ids = sorted({str(record.id) for record in batch})
        find = Call.of("guard/find_many", [delivery.name, ids], len(claimed.intersection(ids)))
        guard_rows: list[str] = []
        orders: dict[str, tuple[Any, ...]] = {}
        for offset, record in enumerate(batch, start):
            if record.id in claimed:
                continue
            claimed.add(record.id)
            guard_rows.append(
                f"{delivery.name}\t{delivery.version}\tkafka\t{record.id}\t{payload_hash(record)}\t"
                f"{record.key}\t{delivery.position((record.partition, offset))}\n"
            )
            body, time = json.loads(record.value), datetime.fromisoformat(record.time)
            placed_at = orders[record.key][-2] if record.key in orders else time
            values = (body["customer"], Decimal(body["total"]), body["currency"], body["version"])
            orders[record.key] = (UUID(record.key), *values, placed_at, time)
        columns = [list(column) for column in zip(*sorted(orders.values()), strict=True)]
        upsert = Call.of("upsert_many", columns, len(orders)) if orders else None
        yield Batch(find, "".join(sorted(guard_rows)).encode(), upsert)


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
            size: [list(batches(self.delivery, records, size)) for records in partitions]
            for size in {size for _, size in self.candidates}
        }

    def drain(self) -> Row:
        """The first call, the warm-up, tries every candidate. Later ones run the fastest."""
        if len(self.candidates) > 1:
            rates: dict[tuple[int, int], list[float]] = {each: [] for each in self.candidates}
            for each in self.candidates * TRIALS:
                rates[each].append(progress("  candidate", self._drain(*each))["events_per_second"])
            self.candidates = [max(rates, key=lambda each: statistics.median(rates[each]))]
        return self._drain(*self.candidates[0])

    def _drain(self, count: int, size: int) -> Row:
        def work(number: int) -> None:
            connections[number].execute("SET enable_seqscan = off")
            for partition in self.prepared[size][number::count]:
                for batch in partition:
                    batch.commit(connections[number])

        with ExitStack() as stack, ThreadPoolExecutor(count) as threads:
            connections = [stack.enter_context(connect(self.database.name)) for _ in range(count)]
            self.database.checkpoint()
            meter = Meter()
            list(threads.map(work, range(count)))
            row = meter.stop(len(self.delivery.backlog.records))
        check(self.database, self.delivery)
        self.database.clear()
        return {**row, "connections": count, "batch_size": size}
