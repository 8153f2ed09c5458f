"""The command line, and where things are."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "semel/bench"
PARTS = [
    "throughput",
    "latency",
    "hard",
    "old_duplicates",
    "languages",
    "mirror",
    "groups",
    "waiting",
    "scale",
    "redis",
]
CONTENDERS = [
    "pgbench_per_event",
    "spring_record",
    "spring_batch",
    "postgres_ceiling",
    "semel_event",
    "semel_batch",
]
MIN_RECORDS = 3_000


class Options(argparse.Namespace):
    parts: list[str]
    contenders: list[str]
    records: int
    runs: int
    settings: list[str]
    jvm: list[str]
    ceiling: list[int] | None
    json: bool

    def chosen(self, *contenders: str) -> list[str]:
        return [name for name in contenders if name in self.contenders]


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures semel beside Spring Kafka and PostgreSQL. See bench/README.md.",
        epilog="SEMEL names a binary to measure in place of a fresh release build. TEST_POSTGRES "
        "and TEST_BROKERS name services on this machine to use in place of private ones.",
    )
    add = parser.add_argument
    add(
        "parts",
        nargs="*",
        default=["throughput", "latency"],
        metavar="PART",
        help=f"{', '.join(PARTS)} or all [throughput latency]",
    )
    add(
        "--contenders",
        type=lambda names: names.split(","),
        default=CONTENDERS,
        metavar="KEY,KEY",
        help=f"some of {', '.join(CONTENDERS)}",
    )
    add("--records", type=int, default=300_000, help="the backlog, which sizes all others [300000]")
    add("--runs", type=int, default=3, help="for each contender, after its warm-up [3]")
    add(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="a setting for semel; group.KEY is one for the measured groups",
    )
    add(
        "--jvm",
        action="append",
        default=[],
        metavar="FLAG",
        help="for spring_batch, as in --jvm=-Dspring.kafka.listener.concurrency=2",
    )
    add(
        "--ceiling",
        nargs=2,
        type=int,
        metavar=("CONNECTIONS", "BATCH"),
        help="for postgres_ceiling, in place of a search for the best",
    )
    add("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(namespace=Options())

    if "all" in options.parts:
        options.parts = PARTS
    for given, valid in [(options.parts, PARTS), (options.contenders, CONTENDERS)]:
        if unknown := [name for name in given if name not in valid]:
            parser.error(f"{unknown[0]} is not one of {', '.join(valid)}")
    if options.records < MIN_RECORDS:
        parser.error(f"--records must be at least {MIN_RECORDS}")
    if min([options.runs, *(options.ceiling or [])]) < 1:
        parser.error("--runs and --ceiling must be at least 1")
    return options


if __name__ == "__main__":
    # For bench/run, which installs only what the chosen parts need.
    with redirect_stdout(sys.stderr):
        parts = parse().parts
    print(*parts)
