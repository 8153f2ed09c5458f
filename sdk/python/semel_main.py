"""The component's entry point: it joins the project's handler.py to the contract."""

import importlib
import os
import sys
import traceback

import wit_world
from componentize_py_types import Err
from wit_world.imports import events

from semel import Handler
from semel._warm import warm_up

# A component has no files to import from once it runs, and these are imported on first use.
for _lazy in ("_strptime", "encodings.ascii", "encodings.latin_1", "encodings.utf_8_sig"):
    importlib.import_module(_lazy)

_module = importlib.import_module("handler")
_project = os.path.dirname(_module.__file__ or "") + "/"
_handlers = {value for value in vars(_module).values() if isinstance(value, Handler)}
if len(_handlers) != 1:
    raise TypeError(f"handler.py must hold one semel.Handler, and holds {len(_handlers)}")
_handler = _handlers.pop()


class WitWorld(wit_world.WitWorld):
    def subscribe(self) -> events.Subscription:
        return _handler._subscription

    def handle(self, event: events.Event) -> None:
        try:
            _handler._dispatch(event)
        except BaseException as error:
            raise Err(_describe(error)) from None
        finally:
            sys.stdout.flush()


def _describe(error: BaseException) -> str:
    """The exception, and the innermost line of the project's own code."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        path = frame.f_code.co_filename
        if path.startswith(_project):
            place = f" ({path.removeprefix(_project)}:{line})"
    return f"{type(error).__name__}: {error}{place}".encode(errors="replace").decode()


warm_up()
