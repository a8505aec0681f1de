"""Rolling back to this release keeps a later one's fields. For earlier releases, the manual's commands do."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from proxy.model import crd
from tests.support.chart import CHART
from tests.support.commands import run
from tests.support.control_plane import PROXY
from tests.support.installation import GUARD, wait_for_reason
from tests.support.issued import ISSUED
from tests.support.manifests import policy, rule, webhook
from tests.support.proxy import Proxy
from tests.support.releases.deployment import manifests_of
from tests.support.releases.table import CURRENT, RELEASES
from tests.support.tenant import Tenant
from tests.support.tools import ROOT, tool
from tests.support.traffic import Traffic
from tests.support.waiting import eventually

POLICIES = "/apis/webhookproxy.dev/v1alpha1/webhookroutepolicies"
SELECTOR = {"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]}


def with_later_fields(value):
    """Each mapping of a spec gains the field `later`."""
    if isinstance(value, dict):
        return {key: with_later_fields(each) for key, each in value.items()} | {"later": {"a": [1]}}
    return list(map(with_later_fields, value)) if isinstance(value, list) else value


def specs(plane):
    found = json.loads(plane.kubectl("get", "webhookroutes,webhookroutepolicies", "-A", "-o", "json").stdout)
    return {each["metadata"]["name"]: each["spec"] for each in found["items"]}


def objects_in(node):
    if "properties" in node:
        yield node
    for inner in filter(None, [*node.get("properties", {}).values(), node.get("items")]):
        yield from objects_in(inner)


@pytest.fixture
def later_chart(tmp_path):
    """A later release, whose CRDs have the field `later` in every object of their specs."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    for name, definition in {"crd": crd.route_definition(), "crd-policies": crd.policy_definition()}.items():
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for each in list(objects_in(schema["properties"]["spec"])):
            each["properties"]["later"] = {"x-kubernetes-preserve-unknown-fields": True}
        (chart / "templates" / f"{name}.yaml").write_text(json.dumps(definition))
    return chart


def test_a_rollback_to_this_release_keeps_and_reports_later_fields_and_enforces_the_rest(
    new_control_plane, later_chart
):
    plane = new_control_plane()

    def helm(*arguments):
        plane.run("helm", *arguments, "--namespace", PROXY)

    helm("install", PROXY, CHART, "--create-namespace")
    helm("upgrade", PROXY, later_chart)
    with Tenant(plane) as tenant:
        condition = {"name": "always", "expression": "true"}
        hook = webhook("/deny", rule("secrets"), objectSelector=SELECTOR, matchConditions=[condition])
        later_policy = policy("limits", namespaceSelector=SELECTOR, budgets={"maxRoutes": 9})
        stored = {POLICIES: later_policy, tenant.routes: tenant.manifest(validating=[hook])}
        for path, each in stored.items():
            later = each | {"spec": with_later_fields(each["spec"])}
            eventually(lambda path=path, later=later: plane.api.post(path, later).ok())
        before = specs(plane)
        assert json.dumps(before).count('"later"') == 12

        helm("rollback", PROXY)
        with Proxy.on_cluster(plane), Traffic(tenant) as traffic:
            conditions = wait_for_reason(tenant, "Ready", "UnknownField")  # The leader has written to it.
            assert re.match(r"spec\.\S*later: ", conditions["Accepted"]["message"])
            eventually(lambda: plane.api.get(f"{POLICIES}/limits").ok().get("status"))
            assert "UnknownField" in run("status", "-A", "--kubeconfig", plane.admin_kubeconfig).out
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "secret-"}}
            eventually(lambda: "denied by the backend" in tenant.create(secret).message)

            for suspend in (True, None):
                plane.api.patch(f"{tenant.routes}/route", {"spec": {"suspend": suspend}}).ok()
            helm("upgrade", PROXY, later_chart)
            traffic.keeps_flowing()
        assert (traffic.failed_permitted, traffic.admitted_forbidden) == ([], [])
        assert before.items() <= specs(plane).items()


@pytest.mark.parametrize("options", [[], ["--server-side"]])
def test_a_typo_is_refused_with_its_place_even_from_the_administrator(cluster, tenant, options):
    typos = {
        "spec.validating[0].rules[0].scop": tenant.manifest(
            validating=[webhook("/", rule() | {"scop": "*"})]
        ),
        "spec.budgets.maxRoute": policy("typo", {"selects": "nothing"}, budgets={"maxRoute": 1}),
    }
    for place, manifest in typos.items():
        done = cluster.kubectl("apply", *options, "-f", "-", stdin=json.dumps(manifest), check=False)
        assert done.returncode == 1
        assert re.search(rf"{re.escape(place)}: .*unknown field", done.stderr)


def run_from_the_manual(plane, containing):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/operating/backup.md").read_text(), re.M | re.S)
    (script,) = (each for each in blocks if containing in each)
    path = os.pathsep.join([str(Path(tool("kubectl")).parent), os.environ["PATH"]])
    environment = {"PATH": path, "HOME": str(plane.directory), "KUBECONFIG": str(plane.admin_kubeconfig)}
    subprocess.run(["sh", "-ec", script], env=environment, cwd=plane.directory, check=True, timeout=120)


def test_the_manuals_commands_bring_back_what_each_earlier_release_drops(new_control_plane):
    plane, current = new_control_plane(), manifests_of(CURRENT, {})

    def apply(manifests):  # As Helm 4 does.
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        plane.kubectl("apply", "--server-side", "-f", "-", stdin=listed)

    def drops_later_fields():
        """Whether the API server has loaded an earlier CRD. Otherwise the guard refuses the field."""
        return tenant.create(tenant.manifest("probe", later=1), "?dryRun=All").status == 201

    apply(current)
    with Proxy.on_cluster(plane), Tenant(plane) as tenant, Traffic(tenant) as traffic:
        mutator = webhook("/label", rule("pods"), enforcement="Audit")
        mutator["matchConditions"] = [{"name": "quotes", "expression": "object.kind != 'a \"b\" \\\\ %s'"}]
        tenant.route("suspended", validating=[webhook("/deny", rule("pods"))], suspend=True, wait=False)
        tenant.route("issued", backend=ISSUED, mutating=[mutator], reportMessages=True, wait=False)
        judge = {"name": "judge", "rules": [rule("pods")], "validations": [{"expression": "params.a"}]}
        tenant.route("judge", backend=False, validating=[judge | {"params": {"a": True}}], wait=False)
        plane.api.post(POLICIES, policy("limits", budgets={"maxRoutes": 9})).ok()
        before = specs(plane)

        for release in RELEASES:
            run_from_the_manual(plane, "> specs.txt")
            apply(release.recorded("manifests.yaml"))
            assert len(plane.api.get(GUARD).ok()["webhooks"]) == 1
            eventually(drops_later_fields)
            for name in before.keys() - {"limits"}:  # As the release's leader does.
                plane.api.patch(f"{tenant.routes}/{name}/status", {"status": {"observedGeneration": 0}}).ok()
            apply(current)
            eventually(lambda: not drops_later_fields())
            assert specs(plane) != before
            run_from_the_manual(plane, "< specs.txt")
            assert specs(plane) == before
        traffic.keeps_flowing()
    assert (traffic.failed_permitted, traffic.admitted_forbidden) == ([], [])
