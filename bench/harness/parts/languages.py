"""The order example in each guest language, under both isolations."""

from contextlib import ExitStack
from functools import partial

from ..builds import component
from ..consumer import start
from ..events import Shape
from ..meter import Table, interleaved
from ..model import backlog
from ..options import ROOT, Options

# The backlog is this fraction of the main one, so that each run takes a few seconds.
DIVISORS = {
    "rust": {"semel_event": 8, "semel_batch": 8},
    "c": {"semel_event": 8, "semel_batch": 8},
    "go": {"semel_event": 150, "semel_batch": 12},
    "javascript": {"semel_event": 150, "semel_batch": 30},
    "python": {"semel_event": 250, "semel_batch": 20},
}


def measure(options: Options) -> Table:
    table: Table = {}
    for language, divisors in DIVISORS.items():
        with ExitStack() as stack:
            runners = {}
            for name in options.chosen(*divisors):
                plugin = component(ROOT / "examples/orders" / language, language)
                consumer = stack.enter_context(start(options, name, plugin))
                work = backlog(Shape(), options.records // divisors[name])
                runners[f"{language}/{name}"] = partial(consumer.drain, work)
            table |= interleaved(runners, options.runs)
    return table
