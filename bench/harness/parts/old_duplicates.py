"""A backlog whose duplicates come from anywhere in a guard of a million rows."""

from contextlib import ExitStack
from functools import partial

from ..consumer import NO_PLUGIN, Consumer, start
from ..database import statement
from ..events import OLD_IDS, Shape
from ..meter import Row, Table, interleaved, postgres_errors, postgres_log
from ..model import Backlog, backlog, payload_hash
from ..options import Options


def fill_guard(consumer: Consumer, work: Backlog) -> None:
    """The ids are random, so those that the backlog repeats lie anywhere among the others."""
    repeated = [record for record in work.records if record.is_old]
    ids, hashes = [record.id for record in repeated], list(map(payload_hash, repeated))
    others = max(0, OLD_IDS - len(repeated))
    database = consumer.database
    fill = statement("guard/fill", *["%s"] * 5)
    database.connection.execute(fill, [consumer.topics[0].name, NO_PLUGIN, ids, hashes, others])
    database.connection.execute("VACUUM ANALYZE semel.claim")
    database.mark_cleared()


def drain(consumer: Consumer, work: Backlog) -> Row:
    database, log_size = consumer.database, postgres_log().stat().st_size
    began = database.cleared_at
    row = consumer.drain(work, keep_guard=True)
    database.connection.execute("DELETE FROM semel.claim WHERE processed_at >= %s", [began])
    database.connection.execute("VACUUM semel.claim")
    return {**row, "postgres_errors": postgres_errors(log_size)}


def measure(options: Options) -> Table:
    work, runners = backlog(Shape(duplicates=0, old=0.1), options.records), {}
    with ExitStack() as stack:
        for name in options.chosen("spring_batch", "semel_event"):
            consumer = stack.enter_context(start(options, name))
            fill_guard(consumer, work)
            runners[name] = partial(drain, consumer, work)
        return interleaved(runners, options.runs)
