"""The contract's bindings. They exist only in a plugin, so a unit test gets stand-ins."""

import sys
from typing import TYPE_CHECKING

IN_PLUGIN = sys.platform == "wasi"

if TYPE_CHECKING or IN_PLUGIN:
    from wit_world.imports import db, events, host
else:
    from ._stand_ins import db, events, host

__all__ = ["IN_PLUGIN", "db", "events", "host"]
