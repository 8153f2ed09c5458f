"""The component's entry point: it joins the project's handler.py to the contract."""

import importlib
import sys

import wit_world
from componentize_py_types import Err
from wit_world.imports import events

from semel import Handler
from semel._plugin import bundle, host_calls, imports, libc
from semel._plugin.files import Files
from semel._plugin.native import NativeCodeError, refusing_native_code
from semel._plugin.places import project_line
from semel._plugin.warm import warm_up


def _load() -> Handler:
    files = Files()
    files.mount()
    bundle.add_time_zones(files)
    libc.correct()
    try:
        with host_calls.answered_by(host_calls.refuse):
            with refusing_native_code():
                module = importlib.import_module("handler")
            imported_late = imports.preload()
    except NativeCodeError as error:
        # The message names the project's line, and the SDK's own would only bury it.
        raise ImportError(str(error)) from None
    handlers = {value for value in vars(module).values() if isinstance(value, Handler)}
    if len(handlers) != 1:
        raise TypeError(f"handler.py must hold one semel.Handler, and holds {len(handlers)}")
    bundle.add_code(files, imported_late)
    return handlers.pop()


_handler = _load()


class WitWorld(wit_world.WitWorld):
    def subscribe(self) -> events.Subscription:
        return _handler._subscription

    def handle(self, event: events.Event) -> None:
        try:
            _handler._dispatch(event)
        except BaseException as error:
            reason = f"{type(error).__name__}: {error}{project_line(error)}"
            raise Err(reason.encode(errors="replace").decode()) from None
        finally:
            sys.stdout.flush()


warm_up()
