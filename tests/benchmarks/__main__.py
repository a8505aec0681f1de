"""Run the benchmark. A run of every part rewrites the results in docs/internals/performance.md."""

import argparse
import compileall
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.benchmarks import report
from tests.benchmarks.parts import (
    bursts,
    changes,
    commands,
    cpu,
    crowd,
    growth,
    isolation,
    neighbours,
    policies,
    reports,
    scale,
    streams,
    validations,
    writes,
)
from tests.benchmarks.results import progress
from tests.support.tools import ROOT

PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (
        writes,
        bursts,
        validations,
        crowd,
        cpu,
        policies,
        changes,
        scale,
        growth,
        isolation,
        neighbours,
        reports,
        commands,
        streams,
    )
}
# Each program's Debian package, and the parts that need it.
_PROGRAMS = {
    "nginx": ("nginx", {"cpu", "writes"}),
    "h2load": ("nghttp2-client", {"bursts", "cpu", "policies", "scale", "isolation"}),
}
_OPEN_FILES = 8192  # The backend listens for 5,000 tenants.


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"only print these: {', '.join(PARTS)}")
    chosen = parser.parse_args().parts
    if unknown := [name for name in chosen if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    _prepare(chosen or PARTS)

    results = {name: _run(name) for name in chosen or PARTS}
    rows = [row for each in results.values() for row in each or ()]
    print(f"\n{report.table(rows)}\n\n{report.summary(rows)}")
    if failed := [name for name, each in results.items() if each is None]:
        sys.exit(f"Failed, so nothing was written: {', '.join(failed)}")
    if not chosen:
        report.publish(rows)
        print(f"Wrote {report.PAGE} and its chart.")


def _prepare(names):
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"  # Debian keeps nginx there.
    for program, (package, parts) in _PROGRAMS.items():
        if parts & set(names) and not shutil.which(program):
            sys.exit(f"{program} is not installed. On Debian: apt-get install {package}")
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit < _OPEN_FILES:
        sys.exit(f"The benchmark needs {_OPEN_FILES} open files, and `ulimit -Hn` allows {limit}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    # As pip does for an installed package. Under PYTHONDONTWRITEBYTECODE, each start would compile it anew.
    compileall.compile_dir(ROOT / "proxy", quiet=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it ends what it started.


def _run(name):
    """The part's rows, or None if it failed. Then its logs are kept."""
    print(f"{name}: {PARTS[name].__doc__.splitlines()[0]}", file=sys.stderr, flush=True)
    directory, started, rows = Path(tempfile.mkdtemp(prefix=f"bench-{name}-")), time.monotonic(), []
    try:
        for row in PARTS[name].run(directory):
            progress(" | ".join(filter(None, report.cells(row))))
            rows.append(row)
    except Exception:
        traceback.print_exc()
        progress(f"failed; its logs are in {directory}")
        return None
    shutil.rmtree(directory)
    progress(f"took {time.monotonic() - started:.0f} s")
    return rows


if __name__ == "__main__":
    main()
