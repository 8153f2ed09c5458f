"""A running Spring application or semel host. Both are timed by the same code."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from .builds import component, spring_classpath
from .database import SQL, Database, new_database
from .meter import Meter, Row
from .model import Backlog, Delivery, check
from .options import ROOT, Options
from .topic import Topic, new_topics

# Asking more often would take a share of the cores from the contender.
POLL_SECONDS = 0.05
# For contenders that have no plugin, a text as long as a plugin's version.
NO_PLUGIN = "0123456789ab"
SPRING_BATCH_JVM = ["-XX:+UseParallelGC", "-Xms256m", "-Xmx256m"]


@dataclass
class Consumer:
    process: psutil.Popen
    database: Database
    topics: list[Topic]
    version: str

    def wait(self, what: str, is_done: Callable[[], bool], seconds: float = 180) -> None:
        deadline = time.monotonic() + seconds
        while not is_done():
            if self.process.poll() is not None:
                sys.exit(f"{self.database.contender} has exited, and did not {what}.")
            if time.monotonic() > deadline:
                sys.exit(f"{self.database.contender} did not {what} in {seconds:.0f} seconds.")
            time.sleep(POLL_SECONDS)

    def wait_until_joined(self) -> None:
        for topic in self.topics:
            self.wait("join its group", topic.is_joined)

    def wait_for(self, delivery: Delivery) -> None:
        ids = list(delivery.backlog.last_ids.values())
        seconds = 180 + len(delivery.backlog.records) / 1_000
        self.wait("finish", lambda: self.database.has_claimed(delivery.name, ids), seconds)

    def stage(self, topic: Topic, backlog: Backlog) -> Delivery:
        delivery = Delivery(backlog, topic.name, list(topic.next_offsets), self.version)
        topic.stage(backlog)
        self.wait_until_joined()
        self.database.checkpoint()
        return delivery

    def release(self, topic: Topic, delivery: Delivery) -> Row:
        meter = Meter(self.process)
        topic.release()
        self.wait_for(delivery)
        return meter.stop(len(delivery.backlog.records))

    def check(self, delivery: Delivery) -> None:
        check(self.database, delivery)

    def drain(self, backlog: Backlog, keep_guard: bool = False) -> Row:
        delivery = self.stage(self.topics[0], backlog)
        row = self.release(self.topics[0], delivery)
        self.check(delivery)
        self.database.clear(keep_guard)
        return row


@contextmanager
def running(command: list[str], folder: str | None = None) -> Iterator[psutil.Popen]:
    process = psutil.Popen(command, cwd=folder, stdout=sys.stderr)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait()


@contextmanager
def spring(
    options: Options, profile: str, more: Mapping[str, str] | None = None
) -> Iterator[Consumer]:
    classpath = spring_classpath()
    with new_database(f"spring_{profile}") as database, new_topics(1) as topics:
        url = urlsplit(database.url)
        properties = {
            "spring.profiles.active": profile,
            "spring.datasource.url": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
            "spring.datasource.username": url.username,
            "spring.kafka.bootstrap-servers": os.environ["TEST_BROKERS"],
            "spring.kafka.consumer.group-id": topics[0].name,
            "bench.topic": topics[0].name,
            "bench.version": NO_PLUGIN,
            "bench.sql": SQL,
            **(more or {}),
        }
        flags = [f"-D{name}={value}" for name, value in properties.items()]
        if profile == "batch":
            flags += SPRING_BATCH_JVM + options.jvm
        with running(["java", *flags, "-cp", classpath, "semel.bench.Application"]) as process:
            yield Consumer(process, database, topics, NO_PLUGIN)


@contextmanager
def semel(
    options: Options, isolation: str, plugin: Path | None = None, groups: int = 1
) -> Iterator[Consumer]:
    plugin = plugin or component(ROOT / "bench/orders/rust", "rust")
    with (
        new_database(f"semel_{isolation}") as database,
        new_topics(groups) as topics,
        tempfile.TemporaryDirectory() as folder,
    ):
        shutil.copy(plugin, folder)
        # The group that the plugin asks for would be shared by all hosts, so it gets no work.
        settings = ["log=error", "groups.order-service.topics=['unused']"]
        of_groups = [
            each.removeprefix("group.") for each in options.settings if each.startswith("group.")
        ]
        for topic in topics:
            own = [f"plugin={plugin.name}", f"topics=['{topic.name}']", f"isolation={isolation}"]
            settings += [f"groups.{topic.name}.{each}" for each in own + of_groups]
        settings += [each for each in options.settings if not each.startswith("group.")]
        program = os.environ["SEMEL"]
        # Fills the compile cache, so that the compiler's memory is not the first host's alone.
        subprocess.check_output([program, "check", plugin.name], cwd=folder)
        command = [program, "run", "--plugins", ".", "--database", database.url]
        command += ["--brokers", os.environ["TEST_BROKERS"], *(f"--set={s}" for s in settings)]
        with running(command, folder) as process:
            version = hashlib.sha256(plugin.read_bytes()).hexdigest()[:12]
            yield Consumer(process, database, topics, version)


@contextmanager
def start(options: Options, contender: str, plugin: Path | None = None) -> Iterator[Consumer]:
    family, variant = contender.split("_")
    started = spring(options, variant) if family == "spring" else semel(options, variant, plugin)
    with started as consumer:
        yield consumer
