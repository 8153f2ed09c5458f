"""The usual backlog through Redis Streams, and with the guard in Redis, beside semel_event."""

import copy
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from redis import Redis

from ..consumer import Consumer, semel, spring
from ..events import PARTITIONS, Shape
from ..meter import Meter, Row, Table, interleaved
from ..model import Backlog, Delivery, backlog, check_tables
from ..options import ROOT, Options

STREAMS = [f"orders:{partition}" for partition in range(PARTITIONS)]
# Each write is logged. A snapshot or a rewrite of the log would take a core from one contender.
CONFIG = "appendonly yes\nauto-aof-rewrite-percentage 0\nsave ''"


@contextmanager
def new_server() -> Iterator[str]:
    """The URL of a private Redis."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        script, variables = ROOT / "tests/services/redis", os.environ | {"REDIS_CONFIG": CONFIG}
        subprocess.run([script, "start", folder, str(port)], env=variables, check=True)
        try:
            yield f"redis://127.0.0.1:{port}"
        finally:
            subprocess.run([script, "crash", folder], check=True)


def info(redis: Redis, *names: str) -> float:
    fields = redis.info()
    return float(sum(fields[name] for name in names))


def timed(consumer: Consumer, redis: Redis, work: Backlog, run: Callable[[], None]) -> Row:
    """Adds Redis's processor time, and checks and empties the tables."""
    database, cpu = consumer.database, ["used_cpu_user", "used_cpu_sys"]
    cpu_before, meter = info(redis, *cpu), Meter(consumer.process)
    run()
    row = meter.stop(len(work.records))
    row["redis_cpu_us"] = (info(redis, *cpu) - cpu_before) / len(work.records) * 1e6
    size = "SELECT pg_total_relation_size('semel.claim') + pg_total_relation_size('semel.batch')"
    row["table_bytes_per_id"] = int(database.lines(size)[0]) / len(work.guard)
    check_tables(database, Delivery(work, consumer.topics[0].name, [], consumer.version))
    in_redis = sum(1 for _ in redis.scan_iter("semel:*:id:*", count=10_000))
    if in_redis + int(database.lines("SELECT count(*) FROM semel.claim")[0]) != len(work.guard):
        sys.exit(f"{database.contender} left the wrong number of ids in its guard.")
    database.clear()
    return row


def drain_streams(consumer: Consumer, redis: Redis, work: Backlog) -> Row:
    """The consumer is frozen while the entries are added, so that it finds them all at once."""

    def is_idle() -> bool:
        if redis.exists(*STREAMS) != len(STREAMS):
            return False
        groups = [redis.xinfo_groups(each) for each in STREAMS]
        return all(each and each[0]["pending"] == 0 for each in groups)

    def run() -> None:
        consumer.process.resume()
        consumer.wait_for(Delivery(work, consumer.topics[0].name, [], consumer.version))

    consumer.wait("create its groups", is_idle)
    consumer.process.suspend()
    try:
        commands = redis.pipeline(transaction=False)
        for record in work.records:
            fields: dict[Any, Any] = dict(record.headers(), key=record.key, payload=record.value)
            commands.xadd(STREAMS[record.partition], fields)
            if len(commands) == 10_000:
                commands.execute()
        commands.execute()
        consumer.database.checkpoint()
        row = timed(consumer, redis, work, run)
    finally:
        consumer.process.resume()
    consumer.wait("acknowledge", is_idle)
    for stream in STREAMS:
        redis.xtrim(stream, 0, approximate=False)
    return row


def drain_topic(consumer: Consumer, redis: Redis, work: Backlog) -> Row:
    """It is timed until the checkpoints have passed the backlog, as an id may have no row."""
    database, topic = consumer.database, consumer.topics[0]
    delivery = consumer.stage(topic, work)
    ends = [first + count for first, count in zip(delivery.first_offsets, work.counts, strict=True)]
    passed = (
        "SELECT FROM semel.position WHERE consumer_group = %s"
        " AND next_offset >= (%s::bigint[])[record_partition + 1]"
    )

    def is_done() -> bool:
        return database.connection.execute(passed, [topic.name, ends]).rowcount == PARTITIONS

    def run() -> None:
        topic.release()
        consumer.wait("finish", is_done, 180 + len(work.records) / 1_000)

    row = timed(consumer, redis, work, run)
    memory = info(redis, "used_memory")
    database.connection.execute("TRUNCATE semel.batch")
    if redis.dbsize():
        redis.flushdb()
        row["redis_bytes_per_id"] = (memory - info(redis, "used_memory")) / len(work.guard)
    return row


def measure(options: Options) -> Table:
    work, runners = backlog(Shape(), options.records), {}
    with ExitStack() as stack:
        server = stack.enter_context(new_server())

        def host(number: int, *settings: str) -> tuple[Consumer, Redis]:
            own = copy.copy(options)
            # No lease may expire while a host is frozen.
            own.settings = [f"redis={server}/{number}", "redis_timeout=1h", *settings]
            own.settings += options.settings
            return stack.enter_context(semel(own, "event")), Redis.from_url(f"{server}/{number}")

        runners["semel_event"] = partial(drain_topic, *host(0), work)
        runners["semel_redis_guard"] = partial(drain_topic, *host(1, "group.guard=redis"), work)
        of_streams = host(2, "group.source=redis", f"group.topics={STREAMS}")
        runners["semel_streams"] = partial(drain_streams, *of_streams, work)
        properties = {
            "spring.profiles.active": "record,streams",
            "spring.kafka.listener.auto-startup": "false",
            "logging.level.redis.clients": "error",
            "bench.redis": f"{server}/3",
            "bench.streams": ",".join(STREAMS),
        }
        by_hand = stack.enter_context(spring(options, "record", properties))
        tenth = backlog(Shape(), options.records // 10)
        redis = Redis.from_url(f"{server}/3")
        runners["spring_streams"] = partial(drain_streams, by_hand, redis, tenth)
        return interleaved(runners, options.runs)
