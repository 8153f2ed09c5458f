"""The same handler in each guest language, under both isolations."""

from contextlib import ExitStack

from ..builds import component
from ..consumer import Consumer, start
from ..events import Shape
from ..meter import Row, Table, interleaved
from ..model import backlog
from ..options import ROOT, Options

# Each row's project and language. The second is built for WASI, and uses it through a HashMap.
# The third is a plugin that was compiled for contract 0.1.
PROJECTS = {
    "rust": ("bench/orders/rust", "rust"),
    "rust_wasi": ("bench/hash-map", "rust"),
    "rust_0_1": ("tests/fixtures/releases/59c951a/orders.wasm", None),
    "c": ("bench/orders/c", "c"),
    "go": ("bench/orders/go", "go"),
    "javascript": ("bench/orders/javascript", "javascript"),
    "python": ("bench/orders/python", "python"),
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
                plugin = component(ROOT / project, language) if language else ROOT / project
                consumer = stack.enter_context(start(options, name, plugin))
                runners[f"{row}/{name}"] = TimedRuns(consumer, options.records).drain
            table |= interleaved(runners, options.runs)
    return table
