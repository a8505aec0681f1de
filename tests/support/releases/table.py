"""The releases that the current code stays compatible with, and the code of each."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.proxy import COMMAND
from tests.support.tools import ROOT, python_package


@dataclass(frozen=True)
class Build:
    """A source tree, and the words that run its `webhook-proxy`."""

    root: Path
    program: tuple


@dataclass(frozen=True)
class Release:
    version: str
    commit: str
    own_packages: tuple = ()  # Those that it imports and the current code does not, pinned.
    last_python: tuple = (3, 99)  # The newest that those packages are built for.

    @property
    def recordings(self):
        return ROOT / "tests" / "fixtures" / "releases" / self.version

    def recorded(self, name):
        return yaml.load((self.recordings / name).read_text(), yaml.CSafeLoader)

    @property
    def can_run(self):
        """False in a shallow clone, in a source archive, without git, and on too new a Python."""
        if sys.version_info[:2] > self.last_python:
            return False
        try:
            return _git("cat-file", "-e", f"{self.commit}^{{tree}}", check=False).returncode == 0
        except FileNotFoundError:
            return False

    def check_out(self, directory):
        """It runs on its own packages, which are installed now, and otherwise on this environment's."""
        archive = _git("archive", self.commit, "proxy", "crds", "deploy", check=True).stdout
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        paths = os.pathsep.join(map(str, [directory, *map(python_package, self.own_packages)]))
        python = ("env", f"PYTHONPATH={paths}", sys.executable, "-P")
        found = subprocess.check_output([*python, "-c", "import proxy; print(proxy.__file__)"], text=True)
        assert Path(found.strip()).is_relative_to(directory), f"the installed package hides {self}"
        return Build(directory, (*python, "-m", "proxy"))


CURRENT = Build(ROOT, (COMMAND,))

# After adding a row, run `python -m tests.scripts.record VERSION`.
RELEASES = [
    Release("0.1.0", "06baf41cfe50664c541d7943712f6efcd41caeb5", ("cel-expr-python==0.1.4",), (3, 14)),
    Release("0.2.0", "819deeb274da76e5d5c534881eda10a1b8204222"),
]


def _git(*arguments, check):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=check)
