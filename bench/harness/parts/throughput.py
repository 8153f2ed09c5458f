"""Every contender drains the same backlog."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .. import pgbench
from ..ceiling import Ceiling
from ..consumer import start
from ..database import new_database
from ..events import Shape
from ..meter import Row, Table, interleaved
from ..model import backlog
from ..options import CONTENDERS, Options


def measure(options: Options) -> Table:
    runners: dict[str, Callable[[], Row]] = {}
    with ExitStack() as stack:
        for name in options.chosen(*CONTENDERS):
            if name == "pgbench_per_event":
                database = stack.enter_context(new_database(name))
                runners[name] = partial(pgbench.run, database, options.records // 20)
            elif name == "postgres_ceiling":
                database = stack.enter_context(new_database(name))
                work = backlog(Shape(), options.records)
                runners[name] = Ceiling(database, work, options.ceiling).drain
            else:
                size = options.records // 10 if name == "spring_record" else options.records
                consumer = stack.enter_context(start(options, name))
                runners[name] = partial(consumer.drain, backlog(Shape(), size))
        table = interleaved(runners, options.runs)
    if best := table.get("postgres_ceiling"):
        # Spares a later part the search.
        options.ceiling = [int(best["connections"]), int(best["batch_size"])]
    return table
