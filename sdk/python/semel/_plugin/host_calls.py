"""Stands in for the host's functions during the build, where a call of one would trap."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from .._contract import db, host

_CALLS = [(db, "upsert"), (db, "update_if"), (host, "derive_id"), (host, "setting"), (host, "log")]


@contextmanager
def answered_by(stand_in: Callable[..., None]) -> Iterator[None]:
    originals = [(module, name, getattr(module, name)) for module, name in _CALLS]
    for module, name in _CALLS:
        setattr(module, name, stand_in)
    try:
        yield
    finally:
        for module, name, original in originals:
            setattr(module, name, original)


def refuse(*_: object) -> NoReturn:
    raise RuntimeError(
        "code at module level runs during the build, where there is no event, setting or log. "
        "Move this call into a handler's function"
    )
