"""Whether the rate and the memory hold with ten times the backlog, or ten times the guard."""

from functools import partial

from ..consumer import semel
from ..events import Shape, generate
from ..meter import Table, in_turn, progress, summary
from ..model import Backlog, backlog
from ..options import Options


def measure(options: Options) -> Table:
    if not options.chosen("semel_event"):
        return {}
    usual = backlog(Shape(), options.records)
    with semel(options, "event") as host:
        table = in_turn({"usual": partial(host.drain, usual)}, options.runs)
        long = Backlog(generate(Shape(seed=2), 10 * options.records))
        # Its guard rows stay for the runs after it: an index that has grown as a real one does.
        table["ten_times_backlog"] = summary([progress("long", host.drain(long, keep_guard=True))])
        others = (
            Backlog(generate(Shape(seed=3 + n), options.records)) for n in range(options.runs)
        )
        runs = [progress("large guard", host.drain(other, keep_guard=True)) for other in others]
        table["ten_times_guard"] = summary(runs)
    return table
