"""Produce to commit, at a rate that either contender keeps up with."""

from contextlib import ExitStack

from ..consumer import start
from ..delay import percentiles, require_commit_times, trickle
from ..events import Shape, generate
from ..meter import Table, progress
from ..model import backlog, check
from ..options import Options

PER_SECOND = 200
# Not counted: they follow the harness's own TRUNCATE, after which statements are planned anew.
LEAD_IN = 100


def measure(options: Options) -> Table:
    require_commit_times()
    records = generate(Shape(duplicates=0), LEAD_IN + options.records // 150)
    names = options.chosen("spring_record", "semel_event")
    delays: dict[str, list[float]] = {name: [] for name in names}
    with ExitStack() as stack:
        consumers = {name: stack.enter_context(start(options, name)) for name in names}
        for consumer in consumers.values():
            consumer.drain(backlog(Shape(), options.records // 10))
        # Small fetches take other paths through the JIT than a backlog does: a short round for it.
        for run in range(options.runs + 1):
            for name, consumer in consumers.items():
                consumer.database.settle()
                sample = records if run else records[: len(records) // 2]
                delivery, taken = trickle(consumer, consumer.topics[0], sample, PER_SECOND)
                check(consumer.database, delivery)
                consumer.database.clear()
                if run:
                    progress(f"{name}, run {run}", percentiles(taken[LEAD_IN:]))
                    delays[name] += taken[LEAD_IN:]
    return {name: percentiles(taken) for name, taken in delays.items()}
