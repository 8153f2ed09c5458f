from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeAlias, cast

from ._contract import IN_PLUGIN, db
from ._values import Ruled, Value, convert

Fallback: TypeAlias = db.Fallback
Condition: TypeAlias = db.Condition
Fields: TypeAlias = Mapping[str, Value]
Values: TypeAlias = Mapping[str, Value | Ruled]

# The bindings read only a rule's `value`, which is slower to get from an Enum.
_SET = cast(db.Rule, SimpleNamespace(value=db.Rule.SET.value)) if IN_PLUGIN else db.Rule.SET
_SKIP_EVENT = Fallback.SKIP_EVENT


@dataclass(frozen=True)
class Column:
    """Tests of a stored column. Null equals null, and sorts before every other value."""

    name: str

    def equals(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_Equals(convert(self.name, value)), otherwise)

    def not_equals(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_NotEquals(convert(self.name, value)), otherwise)

    def less_than(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_LessThan(convert(self.name, value)), otherwise)

    def at_most(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_AtMost(convert(self.name, value)), otherwise)

    def greater_than(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_GreaterThan(convert(self.name, value)), otherwise)

    def at_least(self, value: Value, otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_AtLeast(convert(self.name, value)), otherwise)

    def one_of(self, values: Iterable[Value], otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_OneOf(self._each(values)), otherwise)

    def none_of(self, values: Iterable[Value], otherwise: Fallback) -> Condition:
        return self._test(db.Comparison_NoneOf(self._each(values)), otherwise)

    def _each(self, values: Iterable[Value]) -> list[db.Value]:
        if isinstance(values, str):
            raise TypeError(f"compare column {self.name} with a list of values, not with a str")
        return [convert(self.name, value) for value in values]

    def _test(self, comparison: db.Comparison, otherwise: Fallback) -> Condition:
        return Condition(self.name, comparison, Fallback(otherwise))


def upsert(
    table: str,
    key: Fields,
    values: Values | None = None,
    *,
    newer: Fields | None = None,
    if_stale: Fallback = Fallback.SKIP_EVENT,
    when: Iterable[Condition] = (),
    initial: Fields | None = None,
) -> None:
    """Inserts the row, or sets `values` in the existing one where every condition holds.

    `newer` sets a version or a time, and follows `if_stale` unless the stored one is less. It is
    tested before `when`. `initial` is set only on insert.
    """
    changes, conditions = _changes(values, newer, if_stale, when)
    on_conflict = db.OnConflict_OverwriteIf(conditions) if conditions else db.OnConflict_Overwrite()
    db.upsert(table, _fields(key), changes, _fields(initial), on_conflict)


def insert(
    table: str, key: Fields, values: Values | None = None, *, if_exists: Fallback = Fallback.IGNORE
) -> None:
    """Inserts the row. An existing one is kept, and by default the event goes on."""
    keep = db.OnConflict_Keep(Fallback(if_exists))
    db.upsert(table, _fields(key), _assignments(values), [], keep)


def update(
    table: str,
    key: Fields,
    values: Values | None = None,
    *,
    newer: Fields | None = None,
    if_stale: Fallback = Fallback.SKIP_EVENT,
    when: Iterable[Condition] = (),
    if_absent: Fallback = Fallback.RETRY_EVENT,
) -> None:
    """Sets `values` in an existing row. By default the event waits until there is one.

    `newer`, `if_stale` and `when` are as for `upsert`.
    """
    changes, conditions = _changes(values, newer, if_stale, when)
    db.update_if(table, _fields(key), conditions, changes, Fallback(if_absent))


def _fields(fields: Fields | None) -> list[db.Field]:
    return [db.Field(column, convert(column, value)) for column, value in (fields or {}).items()]


def _assignments(values: Values | None) -> list[db.Assignment]:
    return [
        db.Assignment(column, convert(column, value.value), value.rule)
        if isinstance(value, Ruled)
        else db.Assignment(column, convert(column, value), _SET)
        for column, value in (values or {}).items()
    ]


def _changes(
    values: Values | None, newer: Fields | None, if_stale: Fallback, when: Iterable[Condition]
) -> tuple[list[db.Assignment], list[Condition]]:
    """The values and the conditions of a write, with `newer` spelled out in both."""
    if if_stale is not _SKIP_EVENT:
        if newer is None:
            raise TypeError("if_stale is the fallback of `newer`. Pass `newer` too, or neither")
        if_stale = Fallback(if_stale)
    changes, conditions = _assignments(values), []
    for column, value in (newer or {}).items():
        version = convert(column, value)
        changes.append(db.Assignment(column, version, _SET))
        conditions.append(Condition(column, db.Comparison_LessThan(version), if_stale))
    conditions += when
    return changes, conditions
