"""Python values as the contract's values. Nothing is rounded."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from ._contract import IN_PLUGIN, db

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Json:
    """Any value as a JSON document. A dict or a list needs no such wrapper."""

    value: object


Value: TypeAlias = (
    bool
    | int
    | float
    | str
    | bytes
    | Decimal
    | UUID
    | date
    | time
    | Enum
    | Json
    | Mapping[str, Any]
    | list[Any]
    | tuple[Any, ...]
    | None
)


@dataclass(slots=True)
class Ruled:
    """A value with the rule by which it meets the stored one, as `greatest` and the like give."""

    rule: db.Rule
    value: Value

    def __repr__(self) -> str:
        return f"{self.rule.name.lower()}({self.value!r})"

    def _misplaced(self, place: str) -> TypeError:
        return TypeError(
            f"{self.rule.name.lower()}() cannot be used {place}. A rule goes around a column's "
            "whole value, and only in `values`"
        )


def lower(column: str, value: Value) -> db.Value:
    # The commonest values skip the tests below.
    if type(value) is str and value.isascii():
        return db.Value_Text(value)
    if type(value) is int and -(2**63) <= value < 2**63:
        return db.Value_Integer(value)
    if type(value) is datetime and value.tzinfo is UTC:
        return db.Value_Time((value - EPOCH) // MICROSECOND)
    match value:
        case None:
            return db.Value_Null()
        case Enum():
            return lower(column, value.value)
        case str() | Decimal() | UUID():
            text = str(value)
            # A lone surrogate must raise here: in the bindings it would trap.
            text.encode()
            return db.Value_Text(text)
        case bool():
            return db.Value_Boolean(value)
        case int():
            fits = -(2**63) <= value < 2**63
            return db.Value_Integer(value) if fits else db.Value_Text(str(value))
        case float():
            return db.Value_Float(value)
        case datetime() if value.utcoffset() is not None:
            return db.Value_Time((value - EPOCH) // MICROSECOND)
        case date() | time():
            return db.Value_Text(value.isoformat())
        case bytes() | bytearray():
            return db.Value_Bytes(bytes(value))
        case Json() | Mapping() | list() | tuple():
            return db.Value_Json(to_json(value))
        case Ruled():
            raise value._misplaced(f"here, for column {column}")
    raise TypeError(f"column {column} cannot take a value of type {type(value).__name__}")


def to_json(value: object) -> str:
    """Unlike json.dumps, writes a Decimal as a number with all of its digits."""
    match value:
        case Json() | Enum():
            return to_json(value.value)
        case Decimal() if value.is_finite():
            return str(value)
        case Mapping():
            members = (f"{json.dumps(str(name))}:{to_json(item)}" for name, item in value.items())
            return "{" + ",".join(members) + "}"
        case list() | tuple():
            return "[" + ",".join(map(to_json, value)) + "]"
        case date() | time():
            return json.dumps(value.isoformat())
        case UUID():
            return json.dumps(str(value))
        case Ruled():
            raise value._misplaced("inside a JSON value")
    return json.dumps(value, allow_nan=False)


def _keep(column: str, value: Value) -> Any:
    """Checks a value, and keeps its Python type for a unit test to compare."""
    lower(column, value)
    return _copy(value)


def _copy(value: object) -> object:
    """The value as it is now, as the handler may still change it after the write."""
    match value:
        case Json():
            return Json(_copy(value.value))
        case Mapping():
            return {name: _copy(item) for name, item in value.items()}
        case list():
            return list(map(_copy, value))
        case tuple():
            return tuple(map(_copy, value))
        case bytearray():
            return bytes(value)
    return value


convert: Callable[[str, Value], db.Value] = lower if IN_PLUGIN else _keep
