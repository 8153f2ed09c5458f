"""Work that each event would otherwise do again, since it starts from a snapshot of the build."""

import gc
import sys
from decimal import Decimal

from .._contract import events
from .._handler import Event, Handler
from .._rules import greatest
from .._writes import Column, Fallback, insert, update, upsert
from .host_calls import answered_by

# Python specialises a function's instructions only after some calls.
_ROUNDS = 64
_SPARE_BYTES = 1 << 20


def warm_up() -> None:
    """Runs the SDK's own functions on a sample event. It runs none of the project's code."""
    handler = Handler(group="", topics=[], tables=[])
    handler.otherwise(_write_sample)
    payload = b'{"text": "a", "integer": 1, "decimal": 1.5, "flag": true, "nothing": null}'
    with answered_by(_discard):
        for _ in range(_ROUNDS):
            headers = [events.Header("name", payload)]
            handler._dispatch(events.Event("", "", "", payload, payload, headers, [], 1))
            sys.stdout.flush()
    # No event then grows the memory for a little, or searches the build's objects for garbage.
    bytearray(_SPARE_BYTES)
    gc.collect()
    gc.freeze()


def _write_sample(event: Event) -> None:
    row = event.json() | {"time": event.time, "number": Decimal(1)}
    when = [Column("").one_of(["a"], Fallback.IGNORE)]
    upsert("", row, row, newer={"version": 1}, initial=row)
    insert("", row, row)
    update("", row, {"time": greatest(event.time)}, when=when)


def _discard(*_: object) -> None:
    pass
