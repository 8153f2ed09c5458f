"""Unit tests of a handler in an ordinary Python: `make_event`, `run`, and compare the `Write`s.

No database takes part, so no condition is tested. `semel test` does that.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import UUID, uuid5

from ._contract import IN_PLUGIN, db, events
from ._handler import Event, Handler, Level
from ._stand_ins import current_host
from ._values import EPOCH, MICROSECOND, Ruled, to_json
from ._writes import Condition, Fallback

__all__ = ["Write", "make_event", "run"]

if IN_PLUGIN:
    raise ImportError("semel.testing is for unit tests. Import it only in their files")

_ID_NAMESPACE = UUID("6f0c2b1e-5d3a-4c87-9b41-73656d656c00")


@dataclass(frozen=True)
class Write:
    """One call of `upsert`, `insert` or `update`, with the values that the handler passed.

    `newer` appears as what it stands for: a column of `values`, and a condition in `when`.
    """

    action: Literal["upsert", "insert", "update"]
    table: str
    key: dict[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    when: list[Condition] = field(default_factory=list)
    initial: dict[str, Any] = field(default_factory=dict)
    if_exists: Fallback = Fallback.IGNORE
    if_absent: Fallback = Fallback.RETRY_EVENT


def make_event(
    kind: str | None,
    payload: object = None,
    *,
    id: str = "event-1",
    topic: str = "",
    key: bytes | str | None = None,
    time: datetime = datetime(2026, 1, 1, tzinfo=UTC),
    headers: Mapping[str, bytes | str | None] | Sequence[tuple[str, bytes | str | None]] = (),
    attributes: Mapping[str, str] | None = None,
) -> Event:
    """An event. A payload of bytes stays as it is, None is a tombstone, and all else becomes JSON.

    Without a topic, `run` gives the event the handler's first.
    """
    if time.utcoffset() is None:
        raise ValueError("the event's time needs a time zone, such as tzinfo=UTC")
    body = payload if payload is None or isinstance(payload, bytes) else to_json(payload).encode()
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    return Event(
        events.Event(
            id=id,
            kind=kind,
            topic=topic,
            key=_bytes(key),
            payload=body,
            headers=[events.Header(name, _bytes(value)) for name, value in pairs],
            attributes=list((attributes or {}).items()),
            occurred_at=(time - EPOCH) // MICROSECOND,
        )
    )


def run(
    handler: Handler, event: Event, *, settings: Mapping[str, str] | None = None
) -> list[Write]:
    """Calls the handler's function for the event, and returns its writes. What it raises passes."""
    if not all(isinstance(value, str) for value in (settings or {}).values()):
        raise TypeError('a handler gets each setting as a str, such as {"limit": "10"}')
    host = _Host(event.id, settings or {}, handler._subscription.tables)
    delivered = events.Event(
        id=event.id,
        kind=event.kind,
        topic=event.topic or next(iter(handler._subscription.topics), ""),
        key=event.key,
        payload=event.payload,
        headers=[events.Header(*header) for header in event.headers],
        attributes=list(event.attributes.items()),
        occurred_at=event._micros,
    )
    token = current_host.set(host)
    try:
        handler._dispatch(delivered)
    finally:
        current_host.reset(token)
    # As in a plugin, the handler cannot catch these.
    if host.broken_rules:
        raise ValueError(host.broken_rules[0])
    return host.writes


@dataclass
class _Host:
    """Answers a handler's calls during one event."""

    event_id: str
    settings: Mapping[str, str]
    tables: list[str]
    writes: list[Write] = field(default_factory=list)
    broken_rules: list[str] = field(default_factory=list)

    def upsert(
        self,
        table: str,
        key: list[db.Field],
        values: list[db.Assignment],
        initial: list[db.Field],
        on_conflict: db.OnConflict,
    ) -> None:
        self._check(table, [*key, *values, *initial])
        row = table, _plain(key), _ruled(values)
        if isinstance(on_conflict, db.OnConflict_Keep):
            self.writes.append(Write("insert", *row, if_exists=on_conflict.value))
        else:
            when = on_conflict.value if isinstance(on_conflict, db.OnConflict_OverwriteIf) else []
            self.writes.append(Write("upsert", *row, when=when, initial=_plain(initial)))

    def update(
        self,
        table: str,
        key: list[db.Field],
        when: list[Condition],
        values: list[db.Assignment],
        if_absent: Fallback,
    ) -> None:
        self._check(table, [*key, *values])
        row = table, _plain(key), _ruled(values)
        self.writes.append(Write("update", *row, when=when, if_absent=if_absent))

    def derive_id(self, name: str) -> str:
        return str(uuid5(uuid5(_ID_NAMESPACE, self.event_id), name))

    def setting(self, name: str) -> str | None:
        return self.settings.get(name)

    def log(self, level: Level, message: str) -> None:
        print(level.name, message)

    def _check(self, table: str, fields: Iterable[db.Field | db.Assignment]) -> None:
        if table not in self.tables:
            self.broken_rules.append(f"the handler writes {table}. Add that to its `tables`")
        columns = [field.column for field in fields]
        twice = [column for column in columns if columns.count(column) > 1]
        if twice:
            self.broken_rules.append(f"a write to {table} names column {twice[0]} twice")


def _bytes(value: bytes | str | None) -> bytes | None:
    return value.encode() if isinstance(value, str) else value


def _plain(fields: list[db.Field]) -> dict[str, Any]:
    return {field.column: field.value for field in fields}


def _ruled(values: list[Any]) -> dict[str, Any]:
    return {
        it.column: it.value if it.rule is db.Rule.SET else Ruled(it.rule, it.value) for it in values
    }
