"""The order example in each guest language, under both isolations."""

from contextlib import ExitStack

from ..builds import component
from ..consumer import Consumer, start
from ..events import Shape
from ..meter import Row, Table, interleaved
from ..model import backlog
from ..options import ROOT, Options

# Each row's project and language. The second is built for WASI, and uses it through a HashMap.
PROJECTS = {
    "rust": ("examples/orders/rust", "rust"),
    "rust_wasi": ("bench/hash-map", "rust"),
    "c": ("examples/orders/c", "c"),
    "go": ("examples/orders/go", "go"),
    "javascript": ("examples/orders/javascript", "javascript"),
    "python": ("examples/orders/python", "python"),
}
# How long a run lasts at least, with the usual size of the main backlog.
SECONDS, USUAL_RECORDS = 5, 300_000


class TimedRuns:
    """Drains backlogs that last long enough. One that ends too soon only sizes the next."""

    def __init__(self, consumer: Consumer, records: int) -> None:
        self.consumer = consumer
        self.seconds = SECONDS * records / USUAL_RECORDS
        self.step = records // 30
        self.size = 2 * self.step

    def drain(self) -> Row:
        while True:
            row = self.consumer.drain(backlog(Shape(), self.size))
            rate = row["events_per_second"]
            if self.size / rate >= self.seconds:
                return {**row, "seconds": self.size / rate}
            self.size = self.step * (1 + int(1.2 * rate * self.seconds / self.step))


def measure(options: Options) -> Table:
    table: Table = {}
    for row, (project, language) in PROJECTS.items():
        with ExitStack() as stack:
            runners = {}
            for name in options.chosen("semel_event", "semel_batch"):
                plugin = component(ROOT / project, language)
                consumer = stack.enter_context(start(options, name, plugin))
                runners[f"{row}/{name}"] = TimedRuns(consumer, options.records).drain
            table |= interleaved(runners, options.runs)
    return table
