"""Each part's latest rows, on disk, so that one part can be run again and the page written from them all."""

import json
import shutil
import subprocess
from dataclasses import asdict, dataclass, field

from tests.benchmarks.results import Row
from tests.support.tools import CACHE, ROOT

DIRECTORY = CACHE / "benchmarks"


def _commit():
    def git(*words):
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True, check=False).stdout

    commit = git("rev-parse", "--short", "HEAD").strip() or "unknown"
    return f"{commit} with changes" if git("status", "--porcelain", "proxy") else commit


@dataclass
class Run:
    """One run of one part."""

    part: str
    commit: str = field(default_factory=_commit)
    rows: list[Row] = field(default_factory=list)
    is_complete: bool = False

    def save(self):
        DIRECTORY.mkdir(parents=True, exist_ok=True)
        (DIRECTORY / f"{self.part}.json").write_text(json.dumps(asdict(self), indent=2))


def latest(part):
    """For a part that has not run, that is an incomplete run with no rows."""
    if not (path := DIRECTORY / f"{part}.json").exists():
        return Run(part)
    saved = json.loads(path.read_text())
    return Run(**saved | {"rows": [Row(**each) for each in saved["rows"]]})


def forget():
    shutil.rmtree(DIRECTORY, ignore_errors=True)
