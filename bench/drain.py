"""How fast semel drains a backlog, beside pgbench doing one transaction for each event."""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ORDERS = 50_000
DUPLICATES = 0.1
RECORDS_PER_SEND = 100_000
PGBENCH_SECONDS = 15


@dataclass
class Backlog:
    topic: str
    records: int
    # Each event raises its order's version by one, so this is also the sum of the versions.
    events: int


@dataclass
class Drain:
    events_per_second: float
    cpu_microseconds_per_event: float
    peak_mib: float


def run(*command: str, stdin: str | None = None) -> str:
    return subprocess.run(
        command, input=stdin, text=True, check=True, stdout=subprocess.PIPE
    ).stdout


def sql(url: str, statement: str) -> str:
    return run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", url, stdin=statement).strip()


def orders(versions: list[int]) -> Iterator[str]:
    """Endless JSON Lines of about 300 bytes. `versions` follows the events given so far."""
    dice = random.Random(1)
    ids = [str(uuid.UUID(int=dice.getrandbits(128), version=4)) for _ in range(ORDERS)]
    recent: list[str] = []
    while True:
        if recent and dice.random() < DUPLICATES:
            yield dice.choice(recent)
            continue
        order = dice.randrange(ORDERS)
        versions[order] += 1
        event = {
            "event_id": str(uuid.UUID(int=dice.getrandbits(128), version=4)),
            "event_type": "OrderPlaced",
            "event_time": "2026-03-02T09:00:00.123Z",
            "order_id": ids[order],
            "version": versions[order],
            "customer": f"customer-{order}",
            "total": f"{dice.randrange(100, 100_000) / 100:.2f}",
            "currency": "EUR",
            "note": "leave the parcel with the front desk",
        }
        recent.append(json.dumps(event))
        del recent[:-5_000]
        yield recent[-1]


class Bench:
    def __init__(self, semel: str) -> None:
        self.semel = [semel, "--brokers", os.environ["TEST_BROKERS"]]
        self.server = os.environ["TEST_POSTGRES"]

    def fill(self, records: int) -> Backlog:
        topic, versions = f"orders-{uuid.uuid4()}", [0] * ORDERS
        lines = islice(orders(versions), records)
        while chunk := "\n".join(islice(lines, RECORDS_PER_SEND)):
            run(*self.semel, "send", "--topic", topic, "--key", "order_id", "-", stdin=chunk)
        return Backlog(topic, records, sum(versions))

    @contextmanager
    def database(self) -> Iterator[str]:
        name = f"bench_{uuid.uuid4().hex}"
        url = f"{self.server}/{name}"
        sql(f"{self.server}/postgres", f"CREATE DATABASE {name}; CHECKPOINT")
        sql(url, (ROOT / "examples/orders/schema.sql").read_text())
        run(*self.semel, "--database", url, "migrate")
        yield url
        sql(f"{self.server}/postgres", f"DROP DATABASE {name} WITH (FORCE)")

    def pgbench(self) -> float:
        with self.database() as url:
            script = str(ROOT / "bench/per_event.sql")
            flags = ["-n", "-M", "prepared", "-c", "6", "-j", "2", "-T", str(PGBENCH_SECONDS)]
            return float(
                re.findall(r"tps = ([\d.]+)", run("pgbench", *flags, "-f", script, url))[0]
            )

    def drain(self, backlog: Backlog, isolation: str) -> Drain:
        """Timed from the start of the process to the commit of the last record."""
        group = f"groups.g{uuid.uuid4().hex[:12]}"
        settings = [
            "log=error",
            "groups.order-service.topics=['unused']",
            f"{group}.plugin=orders.wasm",
            f"{group}.topics=['{backlog.topic}']",
            f"{group}.isolation={isolation}",
        ]
        with self.database() as url:
            flags = ["--database", url, "--plugins", str(ROOT / "plugins")]
            started = time.monotonic()
            host = subprocess.Popen([*self.semel, "run", *flags, *(f"--set={s}" for s in settings)])
            try:
                wait_for(url, backlog.records, host)
                seconds = time.monotonic() - started
                status = Path(f"/proc/{host.pid}/status").read_text()
                ticks = Path(f"/proc/{host.pid}/stat").read_text().split()[13:15]
            finally:
                host.terminate()
                host.wait()
            found = sql(url, "SELECT sum(version), (SELECT count(*) FROM semel.claim) FROM orders")
            if found != f"{backlog.events}|{backlog.events}":
                sys.exit(f"wrong result: versions and guard rows are {found}, not {backlog.events}")
        cpu_seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
        return Drain(
            backlog.records / seconds, cpu_seconds / backlog.records * 1e6, peak_kib / 1024
        )


def wait_for(url: str, records: int, host: "subprocess.Popen[bytes]") -> None:
    """Asks through one connection, as starting psql again and again would cost a core."""
    pipe = subprocess.PIPE
    with subprocess.Popen(["psql", "-XAtq", url], stdin=pipe, stdout=pipe, text=True) as psql:
        assert psql.stdin and psql.stdout
        while host.poll() is None:
            question = "SELECT coalesce(sum(next_offset), 0) FROM semel.position;"
            print(question, file=psql.stdin, flush=True)
            if int(psql.stdout.readline()) == records:
                return
            time.sleep(0.05)
    sys.exit("the host has exited")


def median(drains: list[Drain]) -> Drain:
    return sorted(drains, key=lambda drain: drain.events_per_second)[len(drains) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, prog="bench/run")
    parser.add_argument("semel", help=argparse.SUPPRESS)
    parser.add_argument("--records", type=int, default=300_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    bench = Bench(options.semel)
    backlog = bench.fill(options.records)
    bench.drain(backlog, "event")  # Warms up Kafka's JIT and the compile cache.
    baseline: list[float] = []
    drains: dict[str, list[Drain]] = {"semel_event": [], "semel_batch": []}
    for _ in range(options.runs):
        baseline.append(bench.pgbench())
        drains["semel_event"].append(bench.drain(backlog, "event"))
        drains["semel_batch"].append(bench.drain(backlog, "batch"))
    drains["semel_event_long"] = [bench.drain(bench.fill(10 * options.records), "event")]

    rates = {name: [drain.events_per_second for drain in runs] for name, runs in drains.items()}
    rates = {"pgbench_per_event": baseline, **rates}
    medians = {name: round(statistics.median(runs)) for name, runs in rates.items()}
    if options.json:
        details = {name: [asdict(drain) for drain in runs] for name, runs in drains.items()}
        print(json.dumps({"events_per_second": medians, "rates": rates, "drains": details}))
        return
    for name, rate in medians.items():
        line = f"{name:18} {rate:7,}/s ({min(rates[name]):,.0f} to {max(rates[name]):,.0f})"
        line += f", {rate / medians['pgbench_per_event']:.1f} times pgbench"
        if name in drains:
            line += f", {median(drains[name]).cpu_microseconds_per_event:.0f} µs of CPU each"
            line += f", peak {max(drain.peak_mib for drain in drains[name]):.0f} MiB"
        print(line)


if __name__ == "__main__":
    main()
