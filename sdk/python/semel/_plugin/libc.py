"""Raises an error where WebAssembly's C library would quietly give a wrong answer."""

import locale
import re
import time
from typing import Any

_DIRECTIVE = re.compile(r"%[-_0+]?\d*[EO]?[aAbBcCdDeFgGhHIjmMnprRsStTuUVwWxXyYzZ%]")
_PLAIN_LOCALE = re.compile(r"((C|POSIX)(\.(UTF-8|utf8))?;?)*")

_real_strftime = time.strftime
_real_setlocale = vars(locale)["_setlocale"]


def correct() -> None:
    # `datetime` formats through this function too.
    vars(time).update(strftime=_strftime)
    vars(locale).update(_setlocale=_setlocale)


def _strftime(format: str, /, *moment: Any) -> str:
    """The C library returns an empty text for a format with a directive that it lacks."""
    if "%" in _DIRECTIVE.sub("", format):
        raise ValueError(
            f"strftime lacks a directive of {format!r}. Use those that Python documents, such as "
            "%-H for %k, %-I for %l and %p for %P"
        )
    return _real_strftime(format, *moment)


def _setlocale(category: int, name: str | None = None) -> Any:
    """The C library accepts every locale, and goes on in English."""
    if name and not _PLAIN_LOCALE.fullmatch(name):
        raise locale.Error(f"a handler has only the locale C, and not {name}. Format with Babel")
    return _real_setlocale(category, name)
