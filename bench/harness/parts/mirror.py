"""The mirror drains the usual backlog in JSON, Avro and Protobuf, beside the handler."""

import copy
import operator
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..consumer import NO_PLUGIN, Consumer, running, start
from ..database import new_database
from ..events import Shape
from ..meter import Row, Table, interleaved
from ..model import Backlog, Delivery, backlog, utc
from ..options import Options
from ..registry import LANGUAGES, encoder, registry
from ..topic import new_topics

# The row is the handler's, but for the two columns that no field gives.
SETTINGS = """
log = "error"
registry.url = "{registry}"
topics.{name}.encoding = "{encoding}"

[groups.{name}]
topics = ["{name}"]
mirror = "orders"
version = "version"
rename = {{ order_id = "id", event_time = "updated_at" }}
exclude = ["event_id", "event_type", "note"]
"""
DEFAULTS = "ALTER TABLE orders ALTER status SET DEFAULT 'placed', ALTER placed_at SET DEFAULT now()"


class Mirror(Consumer):
    """Its ids are positions, so each record has a guard row, and its checkpoints show its end."""

    def wait_for(self, delivery: Delivery) -> None:
        ends = list(map(operator.add, delivery.first_offsets, delivery.backlog.counts))
        query = "SELECT next_offset FROM semel.position ORDER BY record_partition"

        def is_done() -> bool:
            found = [row[0] for row in self.database.connection.execute(query)]
            return len(found) == len(ends) and all(map(operator.ge, found, ends))

        self.wait("finish", is_done)

    def check(self, delivery: Delivery) -> None:
        columns = f"id, customer, total, currency, status, version, {utc('updated_at')}"
        orders = (row.split("\t") for row in delivery.backlog.orders)
        counts = "(SELECT count(*) FROM semel.processed_event), (SELECT count(*) FROM semel.claim)"
        found = [
            sorted(self.database.lines(f"SELECT {it}")) for it in [f"{columns} FROM orders", counts]
        ]
        size = len(delivery.backlog.records)
        if found != [sorted("\t".join(row[:6] + row[7:]) for row in orders), [f"{size}\t{size}"]]:
            sys.exit(f"{self.database.contender} left other orders or guard rows than the model.")


@contextmanager
def mirror(options: Options, contender: str, url: str, encoding: str) -> Iterator[Mirror]:
    with (
        new_database(contender) as database,
        new_topics(1) as topics,
        tempfile.TemporaryDirectory() as folder,
    ):
        name = topics[0].name
        database.connection.execute(DEFAULTS)
        settings = SETTINGS.format(name=name, registry=url, encoding=encoding)
        Path(folder, "semel.toml").write_text(settings)
        command = [os.environ["SEMEL"], "run", "--database", database.url]
        command += ["--brokers", os.environ["TEST_BROKERS"]]
        command += [f"--set={it.replace('group.', f'groups.{name}.')}" for it in options.settings]
        with running(command, folder) as process:
            yield Mirror(process, database, topics, NO_PLUGIN)


def encoded(plain: Backlog, encode: Callable[[bytes], bytes]) -> Backlog:
    result = copy.copy(plain)
    result.records = [record._replace(value=encode(record.value)) for record in plain.records]
    return result


def measure(options: Options) -> Table:
    plain = backlog(Shape(), options.records)
    with ExitStack() as stack:
        url = stack.enter_context(registry())
        handler = stack.enter_context(start(options, "semel_event"))
        runners: dict[str, Callable[[], Row]] = {"semel_event": partial(handler.drain, plain)}
        for name, language in {"json": None, **LANGUAGES}.items():
            contender, encoding = f"mirror_{name}", "registry" if language else "plain"
            consumer = stack.enter_context(mirror(options, contender, url, encoding))
            work = encoded(plain, encoder(url, language)) if language else plain
            runners[contender] = partial(consumer.drain, work)
        return interleaved(runners, options.runs)
