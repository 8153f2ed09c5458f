"""Misbehaves on request, in ways that need a language with exceptions and a runtime."""

import contextlib
import os
import random
import sys
import time
import uuid
from datetime import UTC, datetime

import wit_world
from componentize_py_types import Err
from wit_world.imports import db, events, host

kept: list[bytes] = []


def write(table: str, row: str, note: str, column: str = "note") -> None:
    key = [db.Field("id", db.Value_Text(row))]
    values = [db.Field(column, db.Value_Text(note)), db.Field("version", db.Value_Text("python"))]
    db.upsert(table, key, values, [], db.OnConflict_Overwrite())


def recurse(depth: int) -> int:
    return recurse(depth + 1) + 1


def misbehave(kind: str | None, argument: str) -> str:
    match kind:
        case "error":
            raise Err(argument)
        case "raise":
            raise ValueError(argument)
        case "exit":
            os._exit(1)
        case "recurse":
            return str(recurse(0))
        case "catch-loop":
            while True:
                with contextlib.suppress(BaseException):
                    while True:
                        pass
        case "catch-leak":
            with contextlib.suppress(BaseException):
                while True:
                    kept.append(b"x" * (1 << 20))
        case "catch-table":
            with contextlib.suppress(BaseException):
                write(argument, "stray", "")
        case "catch-column":
            with contextlib.suppress(BaseException):
                write("effect", "stray", "", column=argument)
        case "catch-flood":
            with contextlib.suppress(BaseException):
                for row in range(int(argument)):
                    write("effect", str(row), "")
        case "say":
            print("out", argument)
            print("err", argument, file=sys.stderr)
        case "calls":
            kept.append(b"")
            return str(len(kept))
        case "sleep":
            start = time.monotonic()
            time.sleep(int(argument))
            return f"slept {time.monotonic() - start:.0f} s, {datetime.now(UTC).isoformat()}"
        case "random":
            return f"{uuid.uuid4()} {random.random()} {os.urandom(8).hex()}"
        case "files":
            return f"exists {os.path.exists(argument)}"
    return argument


class WitWorld(wit_world.WitWorld):
    def subscribe(self) -> events.Subscription:
        return events.Subscription("", [host.setting("topic") or "events"], ["effect"])

    def handle(self, event: events.Event) -> None:
        write("effect", event.id, misbehave(event.kind, (event.payload or b"").decode()))
