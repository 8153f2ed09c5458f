"""Many groups in one host: what an idle one costs, and what a busy one does to a quiet one."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..consumer import Consumer, semel
from ..delay import percentiles, require_commit_times, trickle
from ..events import Shape, generate
from ..meter import Row, Table, cpu_seconds, memory_mib, postgres_cpu_seconds, progress
from ..model import backlog, check
from ..options import Options

GROUPS = 50
IDLE_SECONDS = 10
QUIET_PER_SECOND = 50


def idle(host: Consumer) -> Row:
    """After each group has handled a few events, as one that never has holds less."""
    host.wait_until_joined()
    for topic in host.topics:
        delivery, _ = trickle(host, topic, generate(Shape(orders=60, duplicates=0), 60), 10_000)
        check(host.database, delivery)
        host.database.clear()
    own, postgres = cpu_seconds(host.process), postgres_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    return {
        "resident_mib": memory_mib(host.process, "VmRSS"),
        "cpu_percent": (cpu_seconds(host.process) - own) / IDLE_SECONDS * 100,
        "postgres_cpu_percent": (postgres_cpu_seconds() - postgres) / IDLE_SECONDS * 100,
    }


def measure(options: Options) -> Table:
    if not options.chosen("semel_event"):
        return {}
    require_commit_times()
    with semel(options, "event") as host:
        one = progress("one idle group", idle(host))
    with semel(options, "event", groups=GROUPS) as host:
        many = progress(f"{GROUPS} idle groups", idle(host))
        many["mib_per_group"] = (many["resident_mib"] - one["resident_mib"]) / (GROUPS - 1)
        busy, quiet = host.topics[:2]
        # Another seed gives other orders, so the two groups wait for none of each other's rows.
        records = generate(Shape(duplicates=0, seed=2), 10_000)

        delivery, alone = trickle(host, quiet, records[: 10 * QUIET_PER_SECOND], QUIET_PER_SECOND)
        check(host.database, delivery)
        host.database.clear()

        flood = host.stage(busy, backlog(Shape(), options.records))
        with ThreadPoolExecutor(1) as thread:
            drain = thread.submit(host.release, busy, flood)
            delivery, beside = trickle(host, quiet, records, QUIET_PER_SECOND, drain.done)
        busy_rate = drain.result()["events_per_second"]
        check(host.database, flood, delivery)
    return {
        "idle_1": one,
        f"idle_{GROUPS}": many,
        "quiet_alone": percentiles(alone),
        "quiet_beside_busy": {**percentiles(beside), "busy_events_per_second": busy_rate},
    }
