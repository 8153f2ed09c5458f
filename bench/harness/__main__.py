"""What bench/run runs, once the services are up."""

import gc
import json
import signal
import sys
import time
from importlib import import_module

from . import report
from .database import ask_server
from .options import parse


def main() -> None:
    options = parse()
    # A walk over millions of records would delay a send, or the end of a run.
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for setting in ["fsync", "synchronous_commit"]:
        if ask_server(f"SHOW {setting}") == "off":
            sys.exit(f"Commits must be durable: turn PostgreSQL's {setting} on.")
    tables = {}
    for part in options.parts:
        started = time.monotonic()
        tables[part] = import_module(f".parts.{part}", __package__).measure(options)
        print(f"{part} took {time.monotonic() - started:.0f} s\n", file=sys.stderr)
    print(json.dumps(report.result(tables), indent=2) if options.json else report.text(tables))


main()
