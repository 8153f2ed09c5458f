"""Produce to commit, at a rate that either contender keeps up with."""

import statistics
from contextlib import ExitStack

from ..consumer import Consumer, start
from ..delay import percentiles, require_commit_times, trickle
from ..events import Record, Shape, generate
from ..meter import Row, Table, progress
from ..model import backlog, check
from ..options import Options

PER_SECOND = 200
# Not counted: they follow the harness's own TRUNCATE, after which statements are planned anew.
LEAD_IN = 100
# Small fetches take other paths through a JVM than a backlog does. With the default backlog the
# warm-up has 12,600 of them, which is what Spring's delay needs to stop falling.
WARM_UP_RUNS = 6
WARM_UP_PER_SECOND = 600


def summary(runs: list[list[float]]) -> Row:
    """Medians of the runs, as one stall of the disk decides a percentile of all their events."""
    rows = [percentiles(delays) for delays in runs]
    pooled = percentiles([delay for delays in runs for delay in delays])
    return {
        **{name: statistics.median(row[name] for row in rows) for name in ["p50_ms", "p99_ms"]},
        "lowest_p99_ms": min(row["p99_ms"] for row in rows),
        "highest_p99_ms": max(row["p99_ms"] for row in rows),
        "pooled_p99_ms": pooled["p99_ms"],
        "records": pooled["records"],
    }


def run(consumer: Consumer, records: list[Record], per_second: int) -> list[float]:
    consumer.database.checkpoint()
    delivery, delays = trickle(consumer, consumer.topics[0], records, per_second)
    check(consumer.database, delivery)
    consumer.database.clear()
    return delays[LEAD_IN:]


def measure(options: Options) -> Table:
    require_commit_times()
    records = generate(Shape(duplicates=0), LEAD_IN + options.records // 150)
    warm_up = generate(Shape(duplicates=0), WARM_UP_RUNS * len(records))
    names = options.chosen("spring_record", "semel_event")
    delays: dict[str, list[list[float]]] = {name: [] for name in names}
    with ExitStack() as stack:
        consumers = {name: stack.enter_context(start(options, name)) for name in names}
        for consumer in consumers.values():
            consumer.drain(backlog(Shape(), options.records // 10))
            run(consumer, warm_up, WARM_UP_PER_SECOND)
        for number in range(1, options.runs + 1):
            for name, consumer in consumers.items():
                delays[name].append(run(consumer, records, PER_SECOND))
                progress(f"{name}, run {number}", percentiles(delays[name][-1]))
    return {name: summary(runs) for name, runs in delays.items()}
