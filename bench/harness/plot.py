"""Draws the throughput part of a result: bench/python -m harness.plot RESULT.json PICTURE.png"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from .meter import Table

SEMEL, OTHERS = "#2563eb", "#9ca3af"


def draw(table: Table) -> Figure:
    figure = Figure(figsize=(9, 3), dpi=130, layout="constrained")
    rate, memory = figure.subplots(1, 2, sharey=True, width_ratios=[5, 2])
    for name, row in reversed(table.items()):
        colour = SEMEL if name.startswith("semel") else OTHERS
        median = row["events_per_second"]
        spread = [[median - row["slowest"]], [row["fastest"] - median]]
        bar = rate.barh(name, median, xerr=spread, color=colour, capsize=3)
        rate.bar_label(bar, fmt="{:,.0f}", padding=4)
        if "peak_mib" in row:
            bar = memory.barh(name, row["peak_mib"], color=colour)
            memory.bar_label(bar, fmt="{:,.0f}", padding=4)
    for axes, title in [(rate, "Events a second: median and range"), (memory, "Peak memory, MiB")]:
        axes.set_title(title, loc="left")
        axes.margins(x=0.15)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="what `bench/run --json` printed")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.result.read_bytes())["throughput"]).savefig(options.picture)
