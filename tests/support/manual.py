"""The manual's pages, for the tests that check or run their text."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.proxy import COMMAND
from tests.support.tools import ROOT, tool

PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in [ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/**/*.md"))]
}

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)

TENANT_GUIDE = "\n".join(
    PAGES[f"docs/{page}.md"].read_text()
    for page in ("start/first-route", "tenants/backends", "tenants/operators")
)


class Reader:
    """Follows a guide's text in a directory of their own."""

    def __init__(self, text, directory, kubeconfig):
        self.text, self.directory = text, directory
        programs = [Path(tool("kubectl")).parent, Path(tool("helm")).parent, COMMAND.parent]
        self.environment = {
            "PATH": ":".join(map(str, [*programs, os.environ["PATH"]])),
            "HOME": str(directory),
            "KUBECONFIG": str(kubeconfig),
        }

    def blocks(self, heading, language):
        section = self.text.split(f"## {heading}\n")[1].split("\n##")[0]
        return re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)

    def save_files(self, heading):
        """Each file's first line is a comment with its name."""
        for text in self.blocks(heading, "(?:python|yaml)"):
            (self.directory / text.split()[1]).write_text(text)

    def type(self, commands, check=True):
        """The output of commands that must succeed, or with `check=False` must fail."""
        done = subprocess.run(
            ["sh", "-ec", commands],
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == check, done.stdout
        return done.stdout
