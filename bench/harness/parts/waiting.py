"""What stored events cost: the delay of live ones, the time to wake one, and idle work."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field

from ..consumer import Consumer, semel
from ..delay import require_commit_times, trickle
from ..events import Record, Shape, generate
from ..meter import Row, Table, cpu_seconds, postgres_cpu_seconds, progress, wal_bytes
from ..model import Backlog
from ..options import ROOT, Options
from .latency import LEAD_IN, PER_SECOND, summary

CASES = ["distinct_keys", "one_key", "held"]
# The benchmark's own handler only places orders, so none of its events waits.
ORDER_EXAMPLE = ROOT / "plugins/orders.wasm"
IDLE_SECONDS = 10
WOKEN = 10
HELD_PER_KEY = 10
# One live event in this many has the key of the long queue, which makes ten a second.
ON_THE_KEY = 20


@dataclass
class Load:
    """Records that stay stored."""

    records: list[Record]
    # Each lets one of them apply, and gives that one's id and the time at which it became free.
    causes: list[Callable[[Consumer], tuple[str, float]]]
    settings: list[str] = field(default_factory=list)
    # Some live events take the key and the partition of this record.
    hot: Record | None = None


def of_new_orders(count: int, seed: int) -> list[Record]:
    """`OrderPlaced` events, each of another order."""
    records = generate(Shape(orders=count, duplicates=0, seed=seed), count)
    return [
        record._replace(key=id, value=record.value.replace(record.key.encode(), id.encode()))
        for record in records
        if (id := record.id)
    ]


def with_key(record: Record, other: Record) -> Record:
    return record._replace(key=other.key, partition=other.partition)


def cancellation(placed: Record) -> Record:
    """It waits until its order is placed."""
    value = placed.value.replace(b'"version":', b'"version":9')
    return placed._replace(id=f"cancels-{placed.id}", kind="OrderCancelled", value=value)


def commit_time(host: Consumer, id: str, outcome: str) -> float:
    query = (
        "SELECT extract(epoch FROM pg_xact_commit_timestamp(xmin))::float8 FROM semel.claim "
        "WHERE consumer_group = %s AND event_id = %s AND outcome = %s"
    )

    def read() -> list[tuple[float]]:
        arguments = [host.topics[0].name, id, outcome]
        return host.database.connection.execute(query, arguments).fetchall()

    host.wait(f"make {id} {outcome}", lambda: bool(read()))
    return read()[0][0]


def command(host: Consumer, *arguments: str) -> None:
    subprocess.check_output([os.environ["SEMEL"], "--database", host.database.url, *arguments])


def early(size: int, on_one_key: bool) -> Load:
    placed = of_new_orders(size, seed=2)
    if on_one_key:
        # Every other order that will be placed keeps a key of its own.
        apart = 2 * (size // WOKEN)
        placed = [it if n % apart == 1 else with_key(it, placed[0]) for n, it in enumerate(placed)]

    def cause(record: Record) -> Callable[[Consumer], tuple[str, float]]:
        def send(host: Consumer) -> tuple[str, float]:
            return f"cancels-{record.id}", host.topics[0].trickle([record], 1, lambda: False)[0]

        return send

    causes = [cause(record) for record in placed[1 :: size // WOKEN]]
    return Load([*map(cancellation, placed)], causes, hot=placed[0] if on_one_key else None)


def held(size: int) -> Load:
    records = of_new_orders(size + size // HELD_PER_KEY, seed=2)
    queues = [records[n : n + HELD_PER_KEY + 1] for n in range(0, len(records), HELD_PER_KEY + 1)]
    for queue in queues:
        dead = queue[0]._replace(value=queue[0].value.replace(b'"customer":', b'"client":'))
        queue[:] = [dead, *(with_key(record, dead) for record in queue[1:])]

    def cause(queue: list[Record]) -> Callable[[Consumer], tuple[str, float]]:
        def discard(host: Consumer) -> tuple[str, float]:
            command(host, "dead", "discard", str(queue[0].id))
            return str(queue[-1].id), commit_time(host, str(queue[0].id), "discarded")

        return discard

    causes = [cause(queue) for queue in queues[:: len(queues) // WOKEN][:WOKEN]]
    settings = ["group.hold_key=true", "group.pause_window=0"]
    return Load([record for queue in queues for record in queue], causes, settings)


def live(host: Consumer, runs: list[list[Record]]) -> Row:
    host.database.checkpoint()
    wal = wal_bytes()
    delays = [trickle(host, host.topics[0], run, PER_SECOND)[1][LEAD_IN:] for run in runs]
    row = summary(delays)
    per_event = (wal_bytes() - wal) / sum(map(len, runs))
    return {"p50_ms": row["p50_ms"], "p99_ms": row["p99_ms"], "wal_bytes": per_event}


def idle(host: Consumer) -> Row:
    def spent() -> float:
        return cpu_seconds(host.process) + postgres_cpu_seconds()

    before = spent()
    time.sleep(IDLE_SECONDS)
    return {"idle_cpu_percent": (spent() - before) / IDLE_SECONDS * 100}


def status(host: Consumer) -> Row:
    def once() -> float:
        started = time.monotonic()
        command(host, "status")
        return time.monotonic() - started

    return {"status_ms": statistics.median(once() for _ in range(5)) * 1e3}


def store(host: Consumer, records: list[Record]) -> None:
    def count() -> int:
        return int(host.database.lines("SELECT count(*) FROM semel.failed_event")[0])

    host.release(host.topics[0], host.stage(host.topics[0], Backlog(records)))
    host.wait("store the events", lambda: count() >= len(records))
    if count() != len(records):
        sys.exit(f"semel stored {count()} events, and not {len(records)}.")
    # Autovacuum would do this once, at some moment of a run.
    host.database.connection.execute("VACUUM ANALYZE")


def case(options: Options, name: str) -> Table:
    size, length = options.records // 3, LEAD_IN + options.records // 300
    load = held(size) if name == "held" else early(size, name == "one_key")
    records = of_new_orders(length * (1 + 2 * options.runs), seed=3)
    if load.hot:
        records[::ON_THE_KEY] = [with_key(record, load.hot) for record in records[::ON_THE_KEY]]
    warm_up, *runs = (records[n : n + length] for n in range(0, len(records), length))
    options = copy(options)
    options.settings = load.settings + options.settings
    with semel(options, "event", ORDER_EXAMPLE) as host:
        host.wait_until_joined()
        live(host, [warm_up])
        none = progress(f"{name}, with none", {**live(host, runs[::2]), **status(host)})
        store(host, load.records)
        row = {**live(host, runs[1::2]), **status(host), **idle(host)}
        woken = []
        for cause in load.causes:
            id, freed_at = cause(host)
            woken.append(commit_time(host, id, "applied") - freed_at)
        row |= {"slowest_woken_ms": max(woken) * 1e3, "stored": len(load.records)}
    return {f"{name}/none": none, name: progress(name, row)}


def measure(options: Options) -> Table:
    if not options.chosen("semel_event"):
        return {}
    require_commit_times()
    return {key: row for name in CASES for key, row in case(options, name).items()}
