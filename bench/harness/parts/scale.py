"""Whether the rate and the memory hold with ten times the backlog, or ten times the guard."""

from collections.abc import Callable
from functools import partial

from ..ceiling import Ceiling
from ..consumer import semel
from ..events import Shape, generate
from ..meter import Row, Table, interleaved
from ..model import Backlog, backlog
from ..options import Options


def measure(options: Options) -> Table:
    if not options.chosen("semel_event"):
        return {}
    with_ceiling = "postgres_ceiling" in options.contenders
    usual = backlog(Shape(), options.records)
    long = Backlog(generate(Shape(seed=2), 10 * options.records))
    with semel(options, "event") as host:
        runners: dict[str, Callable[[], Row]] = {
            "usual": partial(host.drain, usual),
            # Its guard rows stay for the rest: an index that has grown as a real one does.
            "ten_times_backlog": partial(host.drain, long, keep_guard=True),
            "ten_times_guard": partial(host.drain, usual, keep_guard=with_ceiling),
        }
        if with_ceiling:
            ceiling = Ceiling(host.database, usual, options.ceiling).drain
            runners = {"ceiling": ceiling, **runners, "ceiling_ten_times_guard": ceiling}
        return interleaved(runners, options.runs)
