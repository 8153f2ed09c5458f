"""What the SDK uses of the contract's bindings, for an ordinary Python. `semel.testing` answers
the calls.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import make_dataclass
from enum import Enum
from types import SimpleNamespace

current_host: ContextVar[object] = ContextVar("current_host")


def _record(name: str, fields: str) -> dict[str, type]:
    return {name: make_dataclass(name, fields.split())}


def _cases(variant: str, cases: str) -> dict[str, type]:
    names = [f"{variant}_{case}" for case in cases.split()]
    return {variant: object} | {it: make_dataclass(it, [("value", object, None)]) for it in names}


def _call(name: str) -> Callable[..., object]:
    def call(*arguments: object) -> object:
        if (host := current_host.get(None)) is None:
            raise RuntimeError(
                f"{name} works only while an event is handled. Call it from a handler's function, "
                "and run that with semel.testing.run"
            )
        return getattr(host, name)(*arguments)

    return call


db = SimpleNamespace(
    **_cases("Value", "Null Boolean Integer Float Text Bytes Json Time"),
    **_cases("Comparison", "Equals NotEquals LessThan AtMost GreaterThan AtLeast OneOf NoneOf"),
    **_cases("OnConflict", "Overwrite OverwriteIf Keep"),
    **_record("Field", "column value"),
    **_record("Assignment", "column value rule"),
    **_record("Condition", "column comparison otherwise"),
    Rule=Enum("Rule", "SET GREATEST LEAST FIRST MERGE UNION", start=0),
    Fallback=Enum("Fallback", "IGNORE SKIP_EVENT RETRY_EVENT REJECT_EVENT", start=0),
    upsert=_call("upsert"),
    update_if=_call("update"),
)
events = SimpleNamespace(
    **_record("Header", "name value"),
    **_record("Event", "id kind topic key payload headers attributes occurred_at"),
    **_record("Subscription", "group topics tables"),
)
host = SimpleNamespace(
    Level=Enum("Level", "DEBUG INFO WARN ERROR", start=0),
    derive_id=_call("derive_id"),
    setting=_call("setting"),
    log=_call("log"),
)
