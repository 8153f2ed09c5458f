import inspect
import json
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from ._contract import events, host
from ._values import EPOCH, MICROSECOND

Level: TypeAlias = host.Level


class Event:
    """One business event."""

    def __init__(self, event: events.Event) -> None:
        self.id: str = event.id
        self.kind: str | None = event.kind
        self.topic: str = event.topic
        self.key: bytes | None = event.key
        self.payload: bytes | None = event.payload
        """The body with its envelope removed. None for a tombstone."""
        self.headers: list[tuple[str, bytes | None]] = [(h.name, h.value) for h in event.headers]
        self.attributes: dict[str, str] = dict(event.attributes)
        """What else the envelope said, such as a CloudEvent's `subject`."""
        self._micros = event.occurred_at

    @property
    def time(self) -> datetime:
        """The time that the producer stated, or else the record's own, in UTC."""
        return EPOCH + self._micros * MICROSECOND

    def header(self, name: str) -> bytes | None:
        """The value of the last header with this name."""
        return dict(self.headers).get(name)

    def json(self) -> Any:
        """The payload, decoded. A number with a fraction or an exponent is a `Decimal`."""
        if self.payload is None:
            raise ValueError("the event is a tombstone: it has no payload to decode")
        return _decoder.decode(self.payload.decode())


_decoder = json.JSONDecoder(parse_float=Decimal)

Listener: TypeAlias = Callable[[Event], None]


class Handler:
    """What the plugin subscribes to, and its function for each kind of event."""

    def __init__(self, *, group: str, topics: Sequence[str], tables: Sequence[str]) -> None:
        if isinstance(topics, str) or isinstance(tables, str):
            raise TypeError('topics and tables are lists, such as ["orders"]')
        self._subscription = events.Subscription(group, list(topics), list(tables))
        self._listeners: dict[str | None, Listener] = {}

    def on(self, kind: str, *more_kinds: str) -> Callable[[Listener], Listener]:
        """Registers a function for these kinds of event."""
        if not isinstance(kind, str):
            raise TypeError('name the kind of event, as in @handler.on("OrderPlaced")')
        return lambda listener: self._register(listener, kind, *more_kinds)

    def otherwise(self, listener: Listener) -> Listener:
        """Registers a function for every other event. Without one, they are ignored."""
        return self._register(listener, None)

    def _register(self, listener: Listener, *kinds: str | None) -> Listener:
        # Calling a coroutine or a generator runs nothing, yet the event would count as applied.
        if inspect.iscoroutinefunction(listener) or inspect.isgeneratorfunction(listener):
            raise TypeError(f"{listener.__name__} must be a plain function: no async, no yield")
        for kind in kinds:
            if kind in self._listeners:
                raise ValueError(f"two functions are registered for {kind or 'other events'}")
            self._listeners[kind] = listener
        return listener

    def _dispatch(self, event: events.Event) -> None:
        if listener := self._listeners.get(event.kind) or self._listeners.get(None):
            listener(Event(event))


def derive_id(name: str) -> UUID:
    """A UUID that depends only on the event's id and `name`."""
    return UUID(host.derive_id(name))


def setting(name: str) -> str | None:
    """A setting that the operator gave this plugin."""
    return host.setting(name)


def log(level: Level, message: object) -> None:
    host.log(level, str(message))
