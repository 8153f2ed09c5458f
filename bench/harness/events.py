"""Seeded backlogs of order events."""

from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import NamedTuple

PARTITIONS = 6
# A duplicate or a stale event follows its original by at most this many events.
RECENT = 5_000
# The last records are new and good, so a partition is done when its last id is in the guard.
PLAIN_TAIL = 100
OLD_IDS = 1_000_000
PRODUCTS = 997
NO_PRODUCT = "unknown"
START = datetime(2026, 3, 2, 9)


@dataclass(frozen=True)
class Shape:
    """What a backlog is made of. The shares are of all its records."""

    orders: int = 50_000
    duplicates: float = 0.1
    # Duplicates of events from before the backlog, which are among the OLD_IDS in the guard.
    old: float = 0
    stale: float = 0
    bad: float = 0
    # Events for a product that does not exist, which break a foreign key.
    orphans: float = 0
    kind: str = "OrderPlaced"
    seed: int = 1


class Record(NamedTuple):
    # None for a record that has lost its headers.
    id: str | None
    kind: str
    time: str
    key: str
    partition: int
    value: bytes
    # Whether the guard holds its id before the backlog begins.
    is_old: bool = False

    def headers(self) -> list[tuple[str, str | bytes | None]]:
        if self.id is None:
            return []
        trace = self.id.replace("-", "")
        return [
            ("event_id", self.id),
            ("event_type", self.kind),
            ("event_time", self.time),
            ("content-type", "application/json"),
            ("traceparent", f"00-{trace}-{trace[:16]}-01"),
        ]


def product(number: int) -> str:
    return f"sku-{number % PRODUCTS}"


def generate(shape: Shape, size: int) -> list[Record]:
    dice = Random(shape.seed)

    def uuid() -> str:
        h = f"{dice.getrandbits(128):032x}"
        return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-a{h[17:20]}-{h[20:]}"

    keys = [uuid() for _ in range(shape.orders)]
    versions = [0] * shape.orders

    def event(place: int, order: int, version: int, sku: str = "") -> Record:
        id, key, cents = uuid(), keys[order], dice.randrange(100, 100_000)
        time = (START + timedelta(milliseconds=place)).isoformat(timespec="milliseconds") + "Z"
        rest = '"note":"leave the parcel with the front desk, or ring twice"'
        if shape.kind == "OrderCheckedOut":
            rest = f'"payment_id":"{uuid()}","sku":"{sku or product(cents)}"'
        elif shape.kind == "OrderViewed":
            rest = (
                f'"prefs":{{"pane{cents % 5}":{cents},"pane{(cents + 1) % 5}":null,"theme":"dark"}}'
            )
        body = (
            f'{{"event_id":"{id}","event_type":"{shape.kind}","event_time":"{time}",'
            f'"order_id":"{key}","version":{version},"customer":"customer-{order}",'
            f'"total":"{cents / 100:.2f}","currency":"EUR",{rest}}}'
        )
        return Record(id, shape.kind, time, key, order % PARTITIONS, body.encode())

    records: list[Record] = []
    recent: deque[tuple[int, Record]] = deque(maxlen=RECENT)
    for place in range(size):
        roll = dice.random() if recent and place < size - PLAIN_TAIL else 1
        order = dice.randrange(shape.orders)
        if roll < shape.duplicates:
            record = dice.choice(recent)[1]
        elif roll < shape.duplicates + shape.stale:
            order = dice.choice(recent)[0]
            record = event(place, order, dice.randint(1, versions[order]))
        elif roll < shape.duplicates + shape.stale + shape.bad:
            record = dice.choice(spoiled(event(place, order, versions[order] + 1)))
        elif roll > 1 - shape.orphans and roll != 1:
            record = event(place, order, versions[order] + 1, NO_PRODUCT)
        elif roll > 1 - shape.orphans - shape.old and roll != 1:
            record = event(place, order, 1)._replace(is_old=True)
        else:
            versions[order] += 1
            record = event(place, order, versions[order])
            recent.append((order, record))
        records.append(record)
    return records


def spoiled(good: Record) -> list[Record]:
    """One that cannot be decoded, one that the handler rejects, and one that breaks a CHECK."""
    return [
        good._replace(id=None, value=good.value[100:]),
        good._replace(value=good.value.replace(b'"customer":', b'"client":')),
        good._replace(value=good.value.replace(b'"total":"', b'"total":"-')),
    ]
