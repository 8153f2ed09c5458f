"""Time, processor time and memory over a run, and the summary of several."""

import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from .database import ask_server

# Figures by name, and rows of them by contender or case.
Row = dict[str, float]
Table = dict[str, Row]
WORST_OF_RUNS = ["peak_mib", "postgres_errors"]


@cache
def service(variable: str) -> psutil.Process:
    """The process that listens on the port that the variable ends with."""
    port = int(os.environ[variable].rpartition(":")[2])
    for socket in psutil.net_connections("tcp"):
        if socket.status == psutil.CONN_LISTEN and socket.laddr[1:] == (port,) and socket.pid:
            return psutil.Process(socket.pid)
    sys.exit(f"{variable} must name a service that you run on this machine. Or unset it.")


def cpu_seconds(process: psutil.Process) -> float:
    """With that of its children that have ended."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def postgres_cpu_seconds() -> float:
    server = service("TEST_POSTGRES")
    while True:
        # A backend that ends meanwhile moves its time to the server's, and would count twice.
        with suppress(psutil.NoSuchProcess):
            own = cpu_seconds(server)
            backends = sum(map(cpu_seconds, server.children()))
            if own == cpu_seconds(server):
                return own + backends


def wal_bytes() -> int:
    return int(ask_server("SELECT pg_current_wal_insert_lsn() - '0/0'"))


def postgres_log() -> Path:
    return Path(f"/proc/{service('TEST_POSTGRES').pid}/fd/2")


def postgres_errors(log_size_before: int) -> int:
    with postgres_log().open("rb") as log:
        log.seek(log_size_before)
        return log.read().count(b" ERROR: ")


def memory_mib(process: psutil.Process, field: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


class Meter:
    """Runs from its creation. Without a consumer, the harness itself is the contender."""

    def __init__(self, consumer: psutil.Process | None = None) -> None:
        self.consumer = consumer
        if consumer:
            # Starts the peak afresh from what is resident now.
            Path(f"/proc/{consumer.pid}/clear_refs").write_text("5")
        self.wal_before = wal_bytes()
        self.cpu_before = self._cpu()
        self.started = time.monotonic()

    def _cpu(self) -> Row:
        return {
            "cpu_us": cpu_seconds(self.consumer or psutil.Process()),
            "postgres_cpu_us": postgres_cpu_seconds(),
            "kafka_cpu_us": cpu_seconds(service("TEST_BROKERS")),
        }

    def stop(self, events: int) -> Row:
        row = {"events_per_second": events / (time.monotonic() - self.started)}
        for name, seconds in self._cpu().items():
            row[name] = (seconds - self.cpu_before[name]) / events * 1e6
        row["wal_bytes"] = (wal_bytes() - self.wal_before) / events
        if self.consumer:
            row["peak_mib"] = memory_mib(self.consumer, "VmHWM")
        return {**row, "records": events}


def summary(runs: list[Row]) -> Row:
    """Medians, but for the range of the rate, the highest peak and the most errors."""
    rates = [run["events_per_second"] for run in runs]
    row = {"events_per_second": 0, "slowest": min(rates), "fastest": max(rates)}
    for name in runs[0]:
        values = [run[name] for run in runs]
        row[name] = max(values) if name in WORST_OF_RUNS else statistics.median(values)
    return row


def progress(name: str, row: Row) -> Row:
    figures = ", ".join(f"{key} {value:,.1f}".removesuffix(".0") for key, value in row.items())
    print(f"{name}: {figures}", file=sys.stderr, flush=True)
    return row


def interleaved(runners: Mapping[str, Callable[[], Row]], runs: int) -> Table:
    """A round to warm up and then `runs` rounds, so that a drifting machine affects all alike."""
    results: dict[str, list[Row]] = {name: [] for name in runners}
    for label in ["warm-up", *(f"run {number + 1}" for number in range(runs))]:
        for name, runner in runners.items():
            results[name].append(progress(f"{name}, {label}", runner()))
    return {name: summary(rows[1:]) for name, rows in results.items()}
