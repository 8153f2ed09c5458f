"""Backlogs that are hard to batch."""

from contextlib import ExitStack
from functools import partial

from ..builds import component
from ..consumer import start
from ..database import Database, statement
from ..events import PRODUCTS, Shape, product
from ..meter import Table, interleaved
from ..model import backlog
from ..options import ROOT, Options

CASES = {
    "hot_orders": Shape(orders=10),
    "bad_records": Shape(bad=0.01),
    "skipped": Shape(stale=0.3),
    "three_writes": Shape(kind="OrderCheckedOut"),
    "foreign_keys": Shape(kind="OrderCheckedOut", orphans=0.01),
    "rules": Shape(kind="OrderViewed"),
}
# The handlers of the kinds that the usual one does not know.
PROJECTS = {"OrderCheckedOut": "bench/checkout", "OrderViewed": "bench/views"}
# The backlog is this fraction of the main one.
DIVISORS = {"spring_record": 40, "semel_event": 5}


def require_products(database: Database) -> None:
    database.connection.execute(statement("products"))
    skus = [product(number) for number in range(PRODUCTS)]
    database.connection.execute("INSERT INTO products SELECT unnest(%s::text[])", [skus])


def measure(options: Options) -> Table:
    runners = {}
    with ExitStack() as stack:
        names = options.chosen(*DIVISORS)
        consumers = {name: stack.enter_context(start(options, name)) for name in names}
        for case, shape in CASES.items():
            for name, consumer in consumers.items():
                if name == "semel_event" and shape.kind in PROJECTS:
                    plugin = component(ROOT / PROJECTS[shape.kind], "rust")
                    consumer = stack.enter_context(start(options, name, plugin))
                elif shape.orphans:
                    consumer = stack.enter_context(start(options, name))
                    # The other Spring application has all other cases in which to warm up.
                    consumer.drain(backlog(CASES["three_writes"], options.records // 10))
                if shape.orphans:
                    require_products(consumer.database)
                work = backlog(shape, options.records // DIVISORS[name])
                runners[f"{case}/{name}"] = partial(consumer.drain, work)
        return interleaved(runners, options.runs)
