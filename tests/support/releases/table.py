"""The releases that the current code stays compatible with, and the code of each."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.proxy import COMMAND
from tests.support.tools import ROOT


@dataclass(frozen=True)
class Build:
    """A source tree, and the words that run its `webhook-proxy`."""

    root: Path
    program: tuple


@dataclass(frozen=True)
class Release:
    version: str
    commit: str

    @property
    def recordings(self):
        return ROOT / "tests" / "fixtures" / "releases" / self.version

    def recorded(self, name):
        return yaml.load((self.recordings / name).read_text(), yaml.CSafeLoader)

    @property
    def in_history(self):
        """False in a shallow clone, in a source archive, and without git."""
        try:
            return _git("cat-file", "-e", f"{self.commit}^{{tree}}", check=False).returncode == 0
        except FileNotFoundError:
            return False

    def check_out(self, directory):
        """It runs on this environment's packages, so one that only a release needs stays in `dev`."""
        archive = _git("archive", self.commit, "proxy", "crds", "deploy", check=True).stdout
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        python = ("env", f"PYTHONPATH={directory}", sys.executable, "-P")
        found = subprocess.check_output([*python, "-c", "import proxy; print(proxy.__file__)"], text=True)
        assert Path(found.strip()).is_relative_to(directory), f"the installed package hides {self}"
        return Build(directory, (*python, "-m", "proxy"))


CURRENT = Build(ROOT, (COMMAND,))

# After adding a row, run `python -m tests.scripts.record VERSION`.
RELEASES = [
    Release("0.1.0", "06baf41cfe50664c541d7943712f6efcd41caeb5"),
]


def _git(*arguments, check):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=check)
