"""The result, as one object and as text."""

import os
import re
from pathlib import Path
from typing import Any

import psutil

from .database import ask_server
from .meter import Table
from .targets import RATE, ratios


def result(tables: dict[str, Table]) -> dict[str, Any]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        RATE: {name: round(row[RATE]) for name, row in tables.get("throughput", {}).items()},
        **tables,
        "ratios": ratios(tables),
        "machine": {
            "processor": next(iter(models), os.uname().machine),
            "cores": len(os.sched_getaffinity(0)),
            "memory_gib": round(psutil.virtual_memory().total / 2**30),
            "postgres": ask_server("SHOW server_version"),
        },
    }


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def verdict(ratio: dict[str, Any]) -> list[str]:
    for bound, sign in [("at_least", ">="), ("at_most", "<=")]:
        if bound in ratio:
            return [f"{sign} {ratio[bound]:.2f}", "met" if ratio["met"] else "MISSED"]
    return ["", ""]


def text(tables: dict[str, Table]) -> str:
    blocks = []
    for part, table in tables.items():
        columns = list(dict.fromkeys(column for row in table.values() for column in row))
        rows = [[name, *(number(row.get(c)) for c in columns)] for name, row in table.items()]
        blocks.append([[part, *columns], *rows])
    targets = [
        [
            f"{each['figure']}: {each['of']}" + (f" to {each['to']}" if "to" in each else ""),
            f"{each['ratio']:.2f}",
            *verdict(each),
        ]
        for each in ratios(tables)
    ]
    blocks.append([["targets", "ratio", "target", ""], *targets])
    return "\n\n".join(aligned(block) for block in blocks if len(block) > 1)
