"""A schema registry, and the order events in Avro and Protobuf."""

import json
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

from .options import ROOT

TEXTS = ["event_id", "event_type", "order_id", "customer", "currency", "note"]


class Language(NamedTuple):
    name: str
    schema: str
    # Turns an event's JSON into what follows the schema's id.
    encode: Callable[[dict[str, Any]], bytes]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def millis(event: dict[str, Any]) -> int:
    return round(datetime.fromisoformat(event["event_time"]).timestamp() * 1000)


def avro(event: dict[str, Any]) -> bytes:
    cents = int(event["total"].replace(".", ""))
    parts = [*(event[name].encode() for name in TEXTS), cents.to_bytes(3)]
    numbers = [millis(event), event["version"]]
    return b"".join(
        [*(varint(2 * len(it)) + it for it in parts), *(varint(2 * n) for n in numbers)]
    )


def protobuf(event: dict[str, Any]) -> bytes:
    seconds, rest = divmod(millis(event), 1000)
    time = b"\x08" + varint(seconds) + b"\x10" + varint(rest * 1_000_000)
    parts = [*(event[name].encode() for name in [*TEXTS, "total"]), time]
    fields = [varint(n << 3 | 2) + varint(len(it)) + it for n, it in enumerate(parts, 1)]
    # The first byte picks the schema's first message.
    return b"".join([b"\x00", *fields, varint(9 << 3), varint(event["version"])])


AVRO_FIELDS = [
    *((name, "string") for name in TEXTS),
    ("total", {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}),
    ("event_time", {"type": "long", "logicalType": "timestamp-millis"}),
    ("version", "long"),
]
AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": n, "type": t} for n, t in AVRO_FIELDS],
}
PROTO = f"""syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Order {{
  {" ".join(f"string {name} = {n};" for n, name in enumerate([*TEXTS, "total"], 1))}
  google.protobuf.Timestamp event_time = 8;
  int64 version = 9;
}}"""
LANGUAGES = {
    "avro": Language("AVRO", json.dumps(AVRO), avro),
    "protobuf": Language("PROTOBUF", PROTO, protobuf),
}


@contextmanager
def registry() -> Iterator[str]:
    """Runs Apicurio Registry, and gives the address of its Confluent API."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = ROOT / "tests/services/apicurio"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call([script, "start", folder, str(port)])
        try:
            yield f"http://127.0.0.1:{port}/apis/ccompat/v7"
        finally:
            subprocess.check_call([script, "crash", folder])


def encoder(url: str, language: Language) -> Callable[[bytes], bytes]:
    """Registers the schema, and returns what turns an event's JSON into a framed value."""
    body = json.dumps({"schemaType": language.name, "schema": language.schema}).encode()
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    with urlopen(Request(f"{url}/subjects/{language.name}/versions", body, headers)) as answer:
        prefix: bytes = b"\x00" + json.load(answer)["id"].to_bytes(4)
    return lambda value: prefix + language.encode(json.loads(value))
