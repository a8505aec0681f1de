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

from tests.benchmarks import kept, report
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
    sidecar,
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
        neighbours,
        scale,
        cpu,
        policies,
        changes,
        growth,
        isolation,
        reports,
        sidecar,
        commands,
        streams,
    )
}
# Each program's Debian package, and the parts that need it.
_PROGRAMS = {
    "nginx": ("nginx", {"cpu", "writes"}),
    "h2load": ("nghttp2-client", {"bursts", "cpu", "policies", "scale", "isolation", "sidecar"}),
}
_OPEN_FILES = 8192  # The backend listens for 5,000 tenants.


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"run only these: {', '.join(PARTS)}")
    parser.add_argument(
        "--publish", action="store_true", help="run only the named parts, and write every part's latest rows"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    is_whole = not arguments.parts and not arguments.publish
    chosen = list(PARTS) if is_whole else arguments.parts
    _prepare(chosen)
    if is_whole:
        kept.forget()

    runs = [_run(name) for name in chosen]
    if is_whole or arguments.publish:
        runs = [kept.latest(name) for name in PARTS]
        report.publish(runs)
        print(f"Wrote {report.PAGE} and its chart.")
    rows = [row for run in runs for row in run.rows]
    print(f"\n{report.table(rows)}\n\n{report.summary(rows)}")
    if failed := " ".join(run.part for run in runs if not run.is_complete):
        sys.exit(f'Some parts did not run to their end. To add them: make bench ARGS="--publish {failed}"')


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
    """Each row is kept as it comes. If the part fails, so are its logs."""
    print(f"{name}: {PARTS[name].__doc__.splitlines()[0]}", file=sys.stderr, flush=True)
    directory, started, run = (
        Path(tempfile.mkdtemp(prefix=f"bench-{name}-")),
        time.monotonic(),
        kept.Run(name),
    )
    run.save()
    try:
        for row in PARTS[name].run(directory):
            progress(" | ".join(filter(None, report.cells(row))))
            run.rows.append(row)
            run.save()
    except Exception:
        traceback.print_exc()
        progress(f"failed; its logs are in {directory}")
    else:
        run.is_complete = True
        run.save()
        shutil.rmtree(directory, ignore_errors=True)
    progress(f"took {time.monotonic() - started:.0f} s")
    return run


if __name__ == "__main__":
    main()
