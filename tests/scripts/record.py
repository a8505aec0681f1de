"""Records a release for the tests that work without git history: `python -m tests.scripts.record 0.1.0`."""

import argparse
import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random

import yaml

from tests.support.control_plane import ControlPlane
from tests.support.proxy import Proxy
from tests.support.random_expressions import Expressions
from tests.support.releases import interface, stored_objects
from tests.support.releases.deployment import Deployment, manifests_of
from tests.support.releases.estate import VALUES, Estate
from tests.support.releases.table import RELEASES
from tests.support.tenant import Tenant

# Nothing lists a server's paths. Add a new one here before recording the release that brings it.
ENDPOINTS = ["GET /healthz", "GET /metrics", "GET /readyz"]
ENDPOINTS += ["POST /convert", "POST /guard", "POST /mutate", "POST /validate"]


def recordings(release, build, directory):
    manifests = manifests_of(build, VALUES)
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(directory))
        deployment = stack.enter_context(Deployment(plane, manifests))
        estate = stack.enter_context(Estate(plane, release))
        deployment.roll_to(build)
        estate.populate(build)
        stored = stored_objects.record(estate)
    found = {"manifests.yaml": manifests, "stored.yaml": stored, "interface.yaml": offers(build, directory)}
    return found | {"expressions.yaml": expressions(build)} if release.version == "0.1.0" else found


def expressions(build):
    """Match conditions that 0.1.0 accepted. Only that release had another CEL runtime than ours."""
    random = Random(1)
    generator = Expressions(random)
    # Without `dyn`, and beside a value of any type, much of it is at the edge of what type-checks.
    others = ["null", "1", "'a'", "[]", "object"]
    texts = [f"{generator.any().replace('dyn(', '(')} == {random.choice(others)}" for _ in range(3000)]
    program = "import json, sys; from proxy.routing.cel import problem; "
    program += "print(json.dumps([text for text in json.load(sys.stdin) if not problem(text)]))"
    python = build.program[:-2]
    return json.loads(subprocess.check_output([*python, "-c", program], input=json.dumps(texts), text=True))


def offers(build, directory):
    command_line = interface.command_line(build)
    with ControlPlane(directory) as plane:
        plane.kubectl("apply", "-f", build.root / "deploy" / "install.yaml")
        with Proxy.on_cluster(plane, program=build.program) as proxy, Tenant(plane) as tenant:
            return {
                "command line": command_line,
                "variables": interface.variables(
                    build, interface.possible_variables(command_line), directory
                ),
                "endpoints": interface.endpoints(plane, proxy, ENDPOINTS),
                "metrics": interface.metrics(proxy, tenant),
                "chart values": interface.chart_schema(build),
            }


def main():
    releases = {each.version: each for each in RELEASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=releases)
    release = releases[parser.parse_args().version]
    release.recordings.mkdir(parents=True, exist_ok=True)
    command = f"python -m tests.scripts.record {release.version}"
    notice = f"# Recorded from {release.commit[:7]} by `{command}`. Do not edit.\n"
    with tempfile.TemporaryDirectory() as scratch:
        build = release.check_out(Path(scratch))
        for name, content in recordings(release, build, Path(scratch) / "run").items():
            # These two have a line for each fact.
            flow = False if name in ("interface.yaml", "expressions.yaml") else None
            text = yaml.safe_dump(content, sort_keys=False, default_flow_style=flow, width=110)
            (release.recordings / name).write_text(notice + text)


if __name__ == "__main__":
    main()
