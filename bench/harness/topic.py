"""A contender's own topic, and the two ways of sending to it."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .events import PARTITIONS, Record
from .meter import service
from .model import Backlog

TIMEOUT_SECONDS = 120


def new_name() -> str:
    """For a topic and its group. All have one length, as they are part of each guard row."""
    return f"orders-{secrets.token_hex(3)}"


def client_settings() -> dict[str, str | int | float | bool]:
    return {"bootstrap.servers": os.environ["TEST_BROKERS"], "log_level": 3}


@cache
def admin() -> AdminClient:
    return AdminClient(client_settings())


class Topic:
    def __init__(self, name: str) -> None:
        self.name = name
        self.next_offsets = [0] * PARTITIONS

    @cached_property
    def _bulk(self) -> Producer:
        settings = {"transactional.id": self.name, "transaction.timeout.ms": 900_000}
        producer = Producer({**client_settings(), **settings, "batch.size": 131_072})
        producer.init_transactions(TIMEOUT_SECONDS)
        return producer

    @cached_property
    def _prompt(self) -> Producer:
        settings = {"linger.ms": 0, "socket.nagle.disable": True}
        producer = Producer({**client_settings(), **settings})
        producer.list_topics(self.name, TIMEOUT_SECONDS)
        return producer

    def _send(self, producer: Producer, record: Record) -> None:
        producer.produce(
            self.name, record.value, record.key, record.partition, headers=record.headers()
        )

    def _flush(self, producer: Producer) -> None:
        if producer.flush(TIMEOUT_SECONDS):
            sys.exit(f"Kafka took no records for {TIMEOUT_SECONDS} seconds.")

    def stage(self, backlog: Backlog) -> None:
        """Sends the backlog in a transaction, so that no consumer sees it before `release`."""
        self._bulk.begin_transaction()
        for number, record in enumerate(backlog.records, 1):
            self._send(self._bulk, record)
            if number % 50_000 == 0:
                self._flush(self._bulk)
        self._flush(self._bulk)
        # Or the kernel writes them out during the run, on the disk that commits wait for.
        for file in service("TEST_BROKERS").open_files():
            if self.name in file.path and file.path.endswith(".log"):
                with open(file.path, "rb") as segment:
                    os.fsync(segment)
        for partition, count in enumerate(backlog.counts):
            # The transaction's marker takes an offset in each partition that it wrote to.
            self.next_offsets[partition] += count + bool(count)

    def release(self) -> None:
        self._bulk.commit_transaction(TIMEOUT_SECONDS)

    def trickle(
        self, records: list[Record], per_second: int, is_enough: Callable[[], bool]
    ) -> list[float]:
        """Sends at an even pace, and returns when each record was handed to the producer."""
        producer, sent, start = self._prompt, list[float](), time.monotonic()
        for number, record in enumerate(records):
            time.sleep(max(0, start + number / per_second - time.monotonic()))
            sent.append(time.time())
            self._send(producer, record)
            self.next_offsets[record.partition] += 1
            if is_enough():
                break
        self._flush(producer)
        return sent

    def is_joined(self) -> bool:
        """Whether the group of this name is stable, with every partition assigned."""
        try:
            group = admin().describe_consumer_groups([self.name])[self.name].result()
        except KafkaException as error:
            # A new broker becomes the coordinator only when the first group asks for one.
            starting = [KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.NOT_COORDINATOR]
            if error.args[0].code() in starting:
                return False
            raise
        if group.state != ConsumerGroupState.STABLE:
            return False
        return sum(len(each.assignment.topic_partitions) for each in group.members) == PARTITIONS


@contextmanager
def new_topics(count: int) -> Iterator[list[Topic]]:
    names = [new_name() for _ in range(count)]
    for created in admin().create_topics([NewTopic(n, PARTITIONS, 1) for n in names]).values():
        created.result()
    try:
        yield [Topic(name) for name in names]
    finally:
        for deleted in admin().delete_topics(names).values():
            deleted.result()
