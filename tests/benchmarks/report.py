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
_HEADER = ("Measure", "Figure", "Beside", "Ratio", "Target")


def table(rows):
    lines = (_HEADER, ["---"] * len(_HEADER), *map(cells, rows))
    return "\n".join(f"| {' | '.join(each)} |" for each in lines)


def cells(row):
    compared, target = row.baseline is not None, ""
    if row.target is not None:
        bound = f"{row.target:g}\N{MULTIPLICATION SIGN}" if compared else _quantity(row.target, row.unit)
        target = (
            f"at {'least' if row.at_most is None else 'most'} {bound}, {'met' if row.met else '**missed**'}"
        )
    return (
        row.measure,
        _quantity(row.value, row.unit),
        f"{row.beside}: {_quantity(row.baseline, row.unit)}" if compared else "",
        f"{row.ratio:.3f}\N{MULTIPLICATION SIGN}" if compared else "",
        target,
    )


def summary(rows):
    judged = [row for row in rows if row.target is not None]
    return f"{sum(row.met for row in judged)} of {len(judged)} targets are met."


def publish(runs):
    rows = [row for run in runs for row in run.rows]
    headlines, others = [row for row in rows if row.is_headline], [row for row in rows if not row.is_headline]
    section = [
        "## At a glance",
        table(headlines),
        f"![The ratios of that table, each beside its target]({CHART.name})",
        "## Other results",
        table(others),
        f"Of both tables, {summary(rows)}",
        f"{_provenance(runs)}\n{_setting()}",
    ]
    CHART.write_text(chart(headlines))
    before, _, rest = PAGE.read_text().partition(_START)
    PAGE.write_text(
        "\n".join([before + _START, *(f"{each}\n" for each in section), _END + rest.partition(_END)[2]])
    )


def _provenance(runs):
    commits = dict.fromkeys(run.commit for run in runs if run.rows)
    main = max(commits, key=lambda commit: sum(run.commit == commit for run in runs), default="none")
    notes = [f"`{run.part}` was measured at {run.commit}." for run in runs if run.rows and run.commit != main]
    notes += [
        f"`{run.part}` did not run to its end, so rows are missing." for run in runs if not run.is_complete
    ]
    return " ".join([f"Measured at commit {main}.", *notes])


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
        "OPA": _version_of(tool("opa"), "version"),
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
