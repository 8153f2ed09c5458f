"""Write semel handlers in Python.

Create a `Handler`, register a function per kind of event, and record writes with `upsert`,
`insert` and `update`. The host commits them once the function returns. `semel.testing` runs a
handler in a unit test.
"""

from ._handler import Event, Handler, Level, derive_id, log, setting
from ._rules import first, greatest, least, merge, union
from ._values import Json, Ruled, Value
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
    "Ruled",
    "Value",
    "derive_id",
    "first",
    "greatest",
    "insert",
    "least",
    "log",
    "merge",
    "setting",
    "union",
    "update",
    "upsert",
]
