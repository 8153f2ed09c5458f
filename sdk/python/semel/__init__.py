"""Write semel handlers in Python.

Create a `Handler`, register a function per kind of event, and record writes with `upsert`,
`insert` and `update`. The host commits them once the function returns.
"""

from ._handler import Event, Handler, Level, derive_id, log, setting
from ._values import Json, Value
from ._writes import Column, Condition, Fallback, insert, update, upsert

IGNORE = Fallback.IGNORE
SKIP_EVENT = Fallback.SKIP_EVENT
RETRY_EVENT = Fallback.RETRY_EVENT
REJECT_EVENT = Fallback.REJECT_EVENT

__all__ = [
    "IGNORE",
    "REJECT_EVENT",
    "RETRY_EVENT",
    "SKIP_EVENT",
    "Column",
    "Condition",
    "Event",
    "Fallback",
    "Handler",
    "Json",
    "Level",
    "Value",
    "derive_id",
    "insert",
    "log",
    "setting",
    "update",
    "upsert",
]
