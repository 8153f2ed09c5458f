from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from wit_world.imports import db

from ._values import Value, lower

Fallback: TypeAlias = db.Fallback
Condition: TypeAlias = db.Condition
Fields: TypeAlias = Mapping[str, Value]


@dataclass(frozen=True)
class Column:
    """Tests of a stored column. Null equals null, and sorts before every other value."""

    name: str

    def equals(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_Equals(lower(self.name, value)), otherwise)

    def not_equals(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_NotEquals(lower(self.name, value)), otherwise)

    def less_than(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_LessThan(lower(self.name, value)), otherwise)

    def at_most(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_AtMost(lower(self.name, value)), otherwise)

    def greater_than(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_GreaterThan(lower(self.name, value)), otherwise)

    def at_least(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_AtLeast(lower(self.name, value)), otherwise)

    def one_of(self, values: Iterable[Value], otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_OneOf(self._each(values)), otherwise)

    def none_of(self, values: Iterable[Value], otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_NoneOf(self._each(values)), otherwise)

    def _each(self, values: Iterable[Value]) -> list[db.Value]:
        if isinstance(values, str):
            raise TypeError(f"compare column {self.name} with a list of values, not with a str")
        return [lower(self.name, value) for value in values]

    def _test(self, comparison: db.Comparison, otherwise: Fallback) -> Condition:
        return Condition(self.name, comparison, Fallback(otherwise))


def upsert(
    table: str,
    key: Fields,
    values: Fields | None = None,
    *,
    newer: Fields | None = None,
    when: Iterable[Condition] = (),
    initial: Fields | None = None,
) -> None:
    """Inserts the row, or sets `values` in the existing one where every condition holds.

    `newer` sets a version or a time, and skips the event unless the stored one is less. It is
    tested before `when`. `initial` is set only on insert.
    """
    versions = _fields(newer)
    conditions = _conditions(versions, when)
    on_conflict = db.OnConflict_OverwriteIf(conditions) if conditions else db.OnConflict_Overwrite()
    db.upsert(table, _fields(key), _fields(values) + versions, _fields(initial), on_conflict)


def insert(
    table: str, key: Fields, values: Fields | None = None, *, if_exists: Fallback = Fallback.IGNORE
) -> None:
    """Inserts the row. An existing one is kept, and by default the event goes on."""
    db.upsert(table, _fields(key), _fields(values), [], db.OnConflict_Keep(Fallback(if_exists)))


def update(
    table: str,
    key: Fields,
    values: Fields | None = None,
    *,
    newer: Fields | None = None,
    when: Iterable[Condition] = (),
    if_absent: Fallback = Fallback.RETRY_EVENT,
) -> None:
    """Sets `values` in an existing row. By default the event waits until there is one.

    `newer` and `when` are as for `upsert`.
    """
    changes = _fields(values) + (versions := _fields(newer))
    db.update_if(table, _fields(key), _conditions(versions, when), changes, Fallback(if_absent))


def _fields(fields: Fields | None) -> list[db.Field]:
    return [db.Field(column, lower(column, value)) for column, value in (fields or {}).items()]


def _conditions(versions: list[db.Field], when: Iterable[Condition]) -> list[Condition]:
    less_than, skip = db.Comparison_LessThan, Fallback.SKIP_EVENT
    return [*[Condition(new.column, less_than(new.value), skip) for new in versions], *when]
