"""The examples in README.md and docs/."""

import ipaddress
import json
import re
import textwrap

import pytest
import yaml

from proxy.model.policy import WebhookRoutePolicy
from proxy.model.route import WebhookRoute
from tests.support import chart
from tests.support.manual import FENCE, PAGES
from tests.support.tools import ROOT
from tests.support.waiting import eventually

_HEREDOC = re.compile(r"<<-? *['\"]?(\w+)['\"]?[^\n]*\n(.*?)^\1$", re.M | re.S)
# What the shell would put in. This one is also base64, so that it can stand for a CA.
_SUBSTITUTION, _SUBSTITUTE = re.compile(r"\$\(.*\)|\$\{\w+\}|\$[A-Z_]+"), "text"


def examples():
    for name, page in PAGES.items():
        text = page.read_text()
        for fence in FENCE.finditer(text):
            language, block = fence[2], textwrap.dedent(fence[3])
            line = text.count("\n", 0, fence.start()) + 1
            if language in ("yaml", "yml"):
                yield pytest.param(block, id=f"{name}:{line}")
            for _, document in _HEREDOC.findall(block):
                if re.search(r"^(kind:|# values\.yaml)", document, re.M):
                    yield pytest.param(_SUBSTITUTION.sub(_SUBSTITUTE, document), id=f"{name}:{line}")


@pytest.fixture(scope="module")
def plane(new_control_plane):
    """With the CRD and no guard: an example's Service, CA and author do not exist here."""
    plane = new_control_plane()
    plane.kubectl("apply", "-f", ROOT / "crds")
    eventually(lambda: plane.api.get("/apis/webhookproxy.dev/v1alpha1/webhookroutes").status == 200)
    return plane


def check_object(plane, manifest):
    if manifest["apiVersion"].partition("/")[0].endswith(("argoproj.io", "fluxcd.io")):
        return  # Their CRDs are not here. test_gitops.py runs the chart values and health checks in them.
    if manifest["kind"] == "WebhookRoute":
        WebhookRoute.model_validate(manifest)
    if manifest["kind"] == "WebhookRoutePolicy":
        WebhookRoutePolicy.model_validate(manifest)
    if manifest["kind"] == "Service" and manifest["spec"].get("clusterIP", "None") != "None":
        # A route file can name any address, and a cluster allocates only from its own range.
        ipaddress.ip_address(manifest["spec"].pop("clusterIP"))
    if namespace := manifest["metadata"].get("namespace"):
        plane.api.post("/api/v1/namespaces", {"metadata": {"name": namespace}})
    plane.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", stdin=json.dumps(manifest))


@pytest.mark.parametrize("example", list(examples()))
def test_an_example_is_valid(plane, example):
    documents = [each for each in yaml.safe_load_all(example) if each is not None]
    assert documents
    if example.startswith("# prometheus.yml\n"):
        return  # test_monitoring.py runs it.
    if example.startswith("# values.yaml\n"):
        chart.render(example)
        return
    for document in documents:
        assert "kind" in document, "show a whole object, or start chart values with `# values.yaml`"
        check_object(plane, document)
