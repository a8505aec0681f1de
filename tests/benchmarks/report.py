"""The rows as a table, and the generated section of docs/internals/performance.md."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks.chart import chart
from tests.support.tools import ROOT, tool

PAGE, CHART = ROOT / "docs/internals/performance.md", ROOT / "docs/internals/performance.svg"
_START, _END = "<!-- results: written by `make bench` -->\n", "<!-- end of results -->\n"


def table(rows):
    lines = [("Measure", "Figure", "Beside", "Ratio", "Target", "Result"), ("---",) * 6, *map(cells, rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cells(row):
    compared = row.baseline is not None
    target = result = ""
    if row.target is not None:
        bound = f"{row.target:g}\N{MULTIPLICATION SIGN}" if compared else _quantity(row.target, row.unit)
        target, result = (
            f"at {'least' if row.at_most is None else 'most'} {bound}",
            "met" if row.met else "**missed**",
        )
    return (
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
