"""Python values as the contract's values. Nothing is rounded."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from wit_world.imports import db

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
    return json.dumps(value, allow_nan=False)
