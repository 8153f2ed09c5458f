"""The time from sending an event to the commit of its transaction."""

import statistics
import sys
from collections.abc import Callable

from .consumer import Consumer
from .database import ask_server
from .events import Record
from .meter import Row
from .model import Backlog, Delivery
from .topic import Topic


def require_commit_times() -> None:
    if ask_server("SHOW track_commit_timestamp") != "on":
        sys.exit("Start PostgreSQL with track_commit_timestamp = on, or unset TEST_POSTGRES.")


def trickle(
    consumer: Consumer,
    topic: Topic,
    records: list[Record],
    per_second: int,
    is_enough: Callable[[], bool] = lambda: False,
) -> tuple[Delivery, list[float]]:
    """What was sent, and each event's delay in seconds. The records must hold no duplicate."""
    first_offsets = list(topic.next_offsets)
    sent = topic.trickle(records, per_second, is_enough)
    delivery = Delivery(Backlog(records[: len(sent)]), topic.name, first_offsets, consumer.version)
    consumer.wait_for(delivery)
    committed = consumer.database.commit_times(topic.name)
    ids = delivery.backlog.guard
    return delivery, [committed[id] - at for id, at in zip(ids, sent, strict=True)]


def percentiles(delays: list[float]) -> Row:
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return {"p50_ms": cuts[49] * 1e3, "p99_ms": cuts[98] * 1e3, "records": len(delays)}
