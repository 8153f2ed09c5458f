"""A contender's own database."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg

from .options import ROOT

SQL = ROOT / "bench/sql"


@cache
def statement(name: str, *arguments: str) -> str:
    """A file of bench/sql, with the arguments in place of JDBC's question marks."""
    return (SQL / f"{name}.sql").read_text().replace("?", "{}").format(*arguments)


def connect(name: str = "postgres") -> psycopg.Connection[Any]:
    return psycopg.connect(f"{os.environ['TEST_POSTGRES']}/{name}", autocommit=True)


def ask_server(query: str) -> Any:
    with connect() as connection:
        return connection.execute(query).fetchall()[0][0]


class Database:
    def __init__(self, contender: str, name: str, connection: psycopg.Connection[Any]) -> None:
        self.contender = contender
        self.name = name
        self.url = f"{os.environ['TEST_POSTGRES']}/{name}"
        self.connection = connection
        self.cleared_at = "-infinity"

    def lines(self, query: str) -> list[str]:
        copy = ["psql", "-X", self.url, "-c", f"COPY ({query}) TO STDOUT"]
        return subprocess.check_output(copy, text=True).splitlines()

    def has_claimed(self, group: str, ids: list[str]) -> bool:
        query = statement("guard/find_many", "%s", "%s")
        return self.connection.execute(query, [group, ids]).rowcount == len(ids)

    def commit_times(self, group: str) -> dict[str, float]:
        return dict(self.connection.execute(statement("guard/commit_times", "%s"), [group]))

    def checkpoint(self) -> None:
        """Leaves nothing of earlier work to be written during a run."""
        self.connection.execute("CHECKPOINT")

    def clear(self, keep_guard: bool = False) -> None:
        """Done right after a run, so that autovacuum finds no work here during another's."""
        tables = "orders, order_lines, order_views, payments, dead_letter, semel.failed_event"
        self.connection.execute(f"TRUNCATE {tables}{'' if keep_guard else ', semel.claim'}")
        self.mark_cleared()

    def mark_cleared(self) -> None:
        """Guard rows from before now belong to no run."""
        self.cleared_at = self.connection.execute("SELECT now()::text").fetchall()[0][0]


@contextmanager
def new_database(contender: str) -> Iterator[Database]:
    name = f"bench_{secrets.token_hex(6)}"
    with connect() as server:
        server.execute(f"CREATE DATABASE {name}")
    try:
        with connect(name) as connection:
            database = Database(contender, name, connection)
            connection.execute((ROOT / "examples/orders/schema.sql").read_text())
            connection.execute(statement("schema"))
            # Or the question whether a run is over keeps the plan it got for an empty guard.
            connection.execute("SET enable_seqscan = off")
            subprocess.check_output([os.environ["SEMEL"], "--database", database.url, "migrate"])
            yield database
    finally:
        with connect() as server:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
