"""Writes the files that are derived from others: `python -m tests.generate`."""

import subprocess

import yaml

from proxy.model import crd, names
from tests.support.tools import ROOT, tool

CHART = ROOT / "deploy/chart"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


def _notice(source):
    return f"# Generated from {source} by `python -m tests.generate`. Do not edit.\n"


def _crd(**metadata):
    definition = crd.definition()
    definition["metadata"].update(metadata)
    return _notice("proxy/model") + yaml.dump(definition, Dumper=_Dumper, sort_keys=False, width=110)


def _install():
    command = [
        tool("helm"),
        "template",
        names.PROXY,
        CHART,
        "--namespace",
        names.PROXY,
        "--kube-version",
        "1.30.0",
    ]
    rendered = subprocess.run([*command, "--set", "createNamespace=true"], stdout=subprocess.PIPE, check=True)
    lines = rendered.stdout.decode().splitlines(keepends=True)
    kept = (line for line in lines if line.strip() and not line.startswith(("# Source:", "# Generated")))
    return _notice("deploy/chart") + "".join(kept)


# In order: the install is rendered from a chart that holds the others.
FILES = {
    "crds/webhookroutes.yaml": _crd,
    # A template, because Helm never upgrades what is in a chart's crds/.
    "deploy/chart/templates/crd.yaml": lambda: _crd(annotations={"helm.sh/resource-policy": "keep"}),
    "deploy/install.yaml": _install,
}

if __name__ == "__main__":
    for path, content in FILES.items():
        (ROOT / path).write_text(content())
