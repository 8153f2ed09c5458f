"""The ratios that semel is meant to reach."""

from typing import Any, NamedTuple

from .meter import Table
from .parts.hard import CASES
from .parts.waiting import CASES as LOADS

RATE = "events_per_second"


class Target(NamedTuple):
    part: str
    figure: str
    of: str
    # None where the figure itself has the bound.
    to: str | None
    at_least: float | None = None
    at_most: float | None = None
    # The part that has the row `to`, if it is another.
    to_part: str | None = None


# Each language's rate at the default isolation, in times that of spring_record.
LANGUAGES = {"rust": 18.7, "rust_wasi": 15, "go": 4, "javascript": 2, "python": 2}
# The same for the hard cases that must be more than three times as fast.
HARD = {"foreign_keys": 5, "rules": 10}

TARGETS = [
    Target("throughput", RATE, "semel_event", "pgbench_per_event", at_least=5),
    Target("throughput", RATE, "semel_event", "spring_record", at_least=10),
    Target("throughput", RATE, "semel_event", "spring_batch", at_least=0.8),
    Target("throughput", RATE, "semel_event", "postgres_ceiling", at_least=0.5),
    Target("throughput", RATE, "semel_batch", "spring_batch", at_least=1),
    # Reported only. No contender that shares two cores with PostgreSQL can come near its ceiling.
    Target("throughput", RATE, "semel_batch", "postgres_ceiling"),
    # Not semel's: a ceiling below spring_batch is no ceiling, and would flatter the two above.
    Target("throughput", RATE, "postgres_ceiling", "spring_batch", at_least=1),
    Target("throughput", "peak_mib", "semel_event", "spring_batch", at_most=1 / 3),
    Target("throughput", "peak_mib", "semel_batch", "spring_batch", at_most=1 / 3),
    # Reported only. The difference is within the noise.
    Target("latency", "p99_ms", "semel_event", "spring_record"),
    *(
        Target("hard", RATE, f"{case}/semel_event", f"{case}/spring_record", HARD.get(case, 3))
        for case in CASES
    ),
    Target("mirror", RATE, "mirror_json", "semel_event", at_least=1),
    Target("mirror", RATE, "mirror_avro", "mirror_json", at_least=0.7),
    Target("mirror", RATE, "mirror_protobuf", "mirror_json", at_least=0.7),
    Target("old_duplicates", RATE, "semel_event", "spring_batch", at_least=1.2),
    Target("old_duplicates", "postgres_errors", "semel_event", None, at_most=1),
    *(
        target
        for language, times in LANGUAGES.items()
        for row in [f"{language}/semel_event"]
        for target in [
            Target("languages", RATE, row, "spring_record", times, to_part="throughput"),
            Target("languages", "peak_mib", row, "spring_batch", at_most=0.5, to_part="throughput"),
        ]
    ),
    *(
        target
        for load in LOADS
        for target in [
            Target("waiting", "p50_ms", load, f"{load}/none", at_most=2),
            Target("waiting", "p99_ms", load, f"{load}/none", at_most=2),
            Target("waiting", "slowest_woken_ms", load, None, at_most=2_000),
            Target("waiting", "idle_cpu_percent", load, None, at_most=5),
        ]
    ),
    Target("redis", RATE, "semel_streams", "spring_streams", at_least=10),
    Target("redis", RATE, "semel_streams", "semel_event", at_least=0.5),
    # Reported only, for a user who chooses between the guards.
    *(
        Target("redis", figure, "semel_redis_guard", "semel_event")
        for figure in [RATE, "postgres_cpu_us", "wal_bytes"]
    ),
    Target("scale", RATE, "ten_times_backlog", "usual", at_least=0.75),
    Target("scale", RATE, "ten_times_guard", "usual", at_least=0.75),
    Target("scale", "peak_mib", "ten_times_backlog", "usual", at_most=1.25),
    Target("scale", "peak_mib", "ten_times_guard", "usual", at_most=1.25),
]


def ratios(tables: dict[str, Table]) -> list[dict[str, Any]]:
    """For the targets of which both sides were measured. Without a bound, `met` is None."""
    found = []
    for target in TARGETS:
        table = tables.get(target.part, {})
        other = tables.get(target.to_part or target.part, {})
        if target.of in table and (target.to is None or target.to in other):
            unit = other[target.to][target.figure] if target.to else 1
            ratio = table[target.of][target.figure] / unit
            met = (target.at_least or ratio) <= ratio <= (target.at_most or ratio)
            stated = {name: value for name, value in target._asdict().items() if value is not None}
            has_bound = target.at_least or target.at_most
            found.append({**stated, "ratio": ratio, "met": met if has_bound else None})
    return found
