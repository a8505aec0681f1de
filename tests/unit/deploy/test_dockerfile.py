"""The Dockerfile's steps, run with no container: a directory stands for the image's root."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tools import ROOT

pytestmark = pytest.mark.installs

PREFIX = "/opt/webhook-proxy"


def stages():
    text = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "")
    for stage in text.split("\nFROM ")[1:]:
        yield [line.split(" ", 1) for line in stage.splitlines()[1:] if line and not line.startswith("#")]


def copy(arguments, workdir):
    *sources, destination = arguments.split()
    for source in sources:
        assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
        if (ROOT / source).is_dir():
            shutil.copytree(
                ROOT / source, workdir / destination, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / source, workdir / destination)


def test_the_steps_of_the_image_install_a_command_that_works_without_its_source(tmp_path):
    build, final = stages()
    workdir, prefix = tmp_path / "src", tmp_path / "prefix"
    workdir.mkdir()
    with_python = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for instruction, arguments in build:
        assert instruction in ("WORKDIR", "COPY", "RUN")
        if instruction == "COPY":
            copy(arguments, workdir)
        elif instruction == "RUN":
            script = arguments.replace(PREFIX, str(prefix))
            subprocess.run(["sh", "-c", script], cwd=workdir, env=with_python, check=True)
    shutil.rmtree(workdir)

    image = dict(final)
    assert image["COPY"] == f"--from=build {PREFIX} {PREFIX}"
    assert int(image["USER"].partition(":")[0]) > 0
    variables = dict(arguments.split("=") for instruction, arguments in final if instruction == "ENV")
    path = variables["PATH"].replace(PREFIX, str(prefix)).replace("${PATH}", os.defpath)
    command = [*json.loads(image["ENTRYPOINT"]), "demo"]
    subprocess.run(command, cwd=tmp_path, env=variables | {"PATH": path}, check=True, timeout=120)
