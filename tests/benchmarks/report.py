"""The rows as a table, and the generated section of docs/internals/performance.md."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.chart import chart
from tests.support.tools import ROOT, tool

PAGE, CHART = ROOT / "docs/internals/performance.md", ROOT / "docs/internals/performance.svg"
_START, _END = "<!-- results: written by `make bench` -->\n", "<!-- end of results -->\n"
_NEIGHBOUR = re.compile(r"Bad neighbours, (.+?): (.+)")


class Cells(NamedTuple):
    """One row as text."""

    measure: str
    figure: str
    beside: str
    ratio: str
    target: str
    result: str


def table(rows):
    return _tables([cells(row) for row in rows])


def _tables(lines):
    """What is measured beside every bad neighbour gets a table of its own, with a row for each neighbour."""
    columns = {}
    for line in lines:
        if found := _NEIGHBOUR.fullmatch(line.measure):
            columns.setdefault(_heading(found[2], line), {})[found[1]] = line
    columns = {heading: column for heading, column in columns.items() if len(column) > 1}
    moved = {line for column in columns.values() for line in column.values()}
    header = ("Measure", "Figure", "Beside", "Ratio", "Target")
    kept = [(*line[:4], _joined(line.target, line.result)) for line in lines if line not in moved]
    if not columns:
        return _markdown(header, kept)
    neighbours = [
        (name, *(_cell(column[name]) for column in columns.values())) for name in next(iter(columns.values()))
    ]
    return _markdown(header, kept) + "\n\n" + _markdown(("Bad neighbour", *columns), neighbours)


def _heading(measure, line):
    beside = line.beside and f"beside {line.beside.rpartition(': ')[0]}"
    return _joined(measure[0].upper() + measure[1:], beside) + (line.target and f" ({line.target})")


def _cell(line):
    return _joined(line.figure, line.ratio, line.result)


def _joined(*parts):
    return ", ".join(filter(None, parts))


def _markdown(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def cells(row):
    compared = row.baseline is not None
    target = result = ""
    if row.target is not None:
        bound = f"{row.target:g}\N{MULTIPLICATION SIGN}" if compared else _quantity(row.target, row.unit)
        target, result = (
            f"at {'least' if row.at_most is None else 'most'} {bound}",
            "met" if row.met else "**missed**",
        )
    return Cells(
        row.measure,
        _quantity(row.value, row.unit),
        f"{row.beside}: {_quantity(row.baseline, row.unit)}" if compared else "",
        f"{row.ratio:.3f}\N{MULTIPLICATION SIGN}" if compared else "",
        target,
        result,
    )


def summary(rows):
    judged = [row for row in rows if row.target is not None]
    return f"{sum(row.met for row in judged)} of {len(judged)} targets are met."


def publish(rows):
    CHART.write_text(chart(rows))
    before, _, rest = PAGE.read_text().partition(_START)
    picture = f"![Each ratio beside its target]({CHART.name})"
    section = "\n\n".join([picture, table(rows), summary(rows), _setting()])
    PAGE.write_text(f"{before}{_START}\n{section}\n\n{_END}{rest.partition(_END)[2]}")


def _quantity(value, unit):
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number} {unit}".strip()


def _setting():
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {
        "webhook-proxy": version("webhook-proxy"),
        "Python": platform.python_version(),
        "aiohttp": version("aiohttp"),
        "kube-apiserver": _version_of(tool("kube-apiserver"), "--version"),
        "etcd": _version_of(tool("etcd"), "--version"),
        "nginx": _version_of("nginx", "-v"),
        "h2load": _version_of("h2load", "--version"),
    }
    return (
        f"Hardware: {len(os.sched_getaffinity(0))} cores of {found[1] if found else platform.machine()} and "
        f"{gibibytes:.0f} GiB, on Linux, shared by all the programs.\n"
        f"Versions: {', '.join(f'{name} {number}' for name, number in versions.items())}."
    )


def _version_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)[0]
