"""pgbench_per_event: spring_record's two statements on 6 connections, with no Kafka or handler."""

import subprocess
import sys

from .consumer import NO_PLUGIN
from .database import Database, statement
from .events import Shape
from .meter import Meter, Row
from .topic import new_name

CONNECTIONS = 6


def script() -> str:
    name, order = new_name(), "md5(:order::text)::uuid"
    guard = [f"'{name}'", f"'{NO_PLUGIN}'", "gen_random_uuid()", "1", order, f"'{name}/0/10000'"]
    row = [order, "'customer-17'", "59.90", "'EUR'", "txid_current()", "now()", "now()"]
    return (
        f"\\set order random(1, {Shape().orders})\nBEGIN;\n"
        f"{statement('guard/claim_one', *guard)};\n{statement('upsert_one', *row)};\nCOMMIT;\n"
    )


def run(database: Database, records: int) -> Row:
    each = records // CONNECTIONS
    flags = ["-n", "-M", "prepared", "-c", str(CONNECTIONS), "-j", "2", "-t", str(each), "-f", "-"]
    database.checkpoint()
    meter = Meter()
    subprocess.check_output(["pgbench", *flags, database.url], input=script(), text=True)
    row = meter.stop(each * CONNECTIONS)
    # Its events are random, so there is no model but their number.
    if database.lines("SELECT count(*) FROM semel.processed_event") != [str(each * CONNECTIONS)]:
        sys.exit("pgbench_per_event left the wrong number of guard rows.")
    database.clear()
    return row
