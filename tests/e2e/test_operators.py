"""The recipes of docs/tenants/operators.md, run by a user whose only right is the built-in `admin` role."""

import base64
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from proxy.manifests.yaml_syntax import to_yaml
from proxy.routing.builtin import BUILT_IN
from proxy.tools.importer.admin import READ, WRITE, admin_may
from tests.support.backend import Backend, deny
from tests.support.certificates import identity
from tests.support.commands import FIXTURES, admin_kubeconfig, definition, run
from tests.support.manifests import namespace, rule
from tests.support.proxy import COMMAND
from tests.support.streams import binding, manifest, may, pod_of, role, served, workload
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually

MILL = FIXTURES / "mill"
RBAC = "rbac.authorization.k8s.io"


def recipe(title):
    page = (ROOT / "docs/tenants/operators.md").read_text()
    section = page.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)^```$", section, re.M | re.S)


class Desk:
    """A tenant's directory and shell."""

    def __init__(self, tenant, directory):
        self.tenant, self.directory = tenant, directory
        self.kubeconfig = admin_kubeconfig(tenant)
        self.user = f"admin-of-{tenant.namespace}"
        self.provide(kubectl=tool("kubectl"), **{"webhook-proxy": COMMAND})

    def provide(self, **programs):
        (self.directory / "bin").mkdir(exist_ok=True)
        for name, path in programs.items():
            (self.directory / "bin" / name).symlink_to(Path(path))

    def run(self, script, kubeconfig=None):
        environment = {
            "PATH": f"{self.directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.directory),
            "KUBECONFIG": str(kubeconfig or self.kubeconfig),
        }
        command = ["sh", "-ec", script.replace("team-a", self.tenant.namespace).replace("alice", self.user)]
        done = subprocess.run(
            command,
            cwd=self.directory,
            env=environment,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done

    def have_the_administrator_apply(self, resource):
        """Returns once the rights and the CRD of `resource` are in force."""
        self.run(recipe("With kubectl")[1], self.tenant.plane.admin_kubeconfig)
        plural, group = resource.split(".", 1)
        client = self.tenant.plane.client(user=self.user)
        eventually(lambda: client.get(self.tenant.path(plural, f"{group}/v1")).status == 200)

    def may(self, user, verb, resource, namespace=None):
        name, _, subresource = resource.partition("/")
        plural, _, group = name.partition(".")
        attributes = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
        attributes["namespace"] = self.tenant.namespace if namespace is None else namespace
        review = {
            "spec": {"user": user, "groups": ["system:authenticated"], "resourceAttributes": attributes}
        }
        answer = self.tenant.api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer.ok()["status"]["allowed"]


@pytest.fixture
def desk(tenant, tmp_path):
    yield (desk := Desk(tenant, tmp_path))
    tenant.api.delete(tenant.routes)
    roles = f"/apis/{RBAC}/v1/clusterroles"
    for name in (each["metadata"]["name"] for each in tenant.api.get(roles).ok()["items"]):
        if name.startswith(f"webhook-proxy-import:{tenant.namespace}:"):
            tenant.api.delete(f"{roles}/{name}").ok()
    crds = ("sacks.mill", "rivers.mill", "bricks.kiln", "quarries.kiln")
    desk.tenant.plane.kubectl("delete", "crd", "--ignore-not-found", *(f"{each}.example" for each in crds))


def test_an_admin_installs_an_operator_whose_webhook_then_decides(desk, tenant):
    shutil.copy(MILL / "install.yaml", desk.directory)
    rewrite, _, apply = recipe("With kubectl")
    desk.run(rewrite)
    desk.have_the_administrator_apply("sacks.mill.example")
    eventually(lambda: desk.may(desk.user, "update", "loaves.bakery.example"))
    desk.run(apply)

    operator = f"system:serviceaccount:{tenant.namespace}:mill"
    granted = ["pods", "pods/status", "deployments.apps/finalizers", "sacks.mill.example/status"]
    assert [each for each in granted if not desk.may(operator, "update", each)] == []
    assert not desk.may(operator, "list", "secrets", namespace="")
    assert not desk.may(operator, "list", "secrets", namespace="kube-system")
    assert not desk.may(operator, "escalate", f"roles.{RBAC}")
    assert [each for each in ("resourcequotas", "namespaces") if desk.may(operator, "update", each)] == []
    assert not desk.may(desk.user, "update", "pods/status")
    assert not desk.may("stranger", "get", "pods")

    serving = identity(f"mill.{tenant.namespace}.svc")  # What the certgen Job would make.
    secret = {"metadata": {"name": "mill-admission"}, "data": {"ca": base64.b64encode(serving.ca).decode()}}
    tenant.api.post(tenant.path("secrets"), secret).ok()
    backend = Backend(serving, tenant.api.get(tenant.path("services/mill")).ok()["spec"]["clusterIP"], 8443)
    backend.behaviours["/weigh"] = lambda call: deny("too light")
    backend.start()
    try:
        tenant.wait_for("mill")
        sack = {"apiVersion": "mill.example/v1", "kind": "Sack", "metadata": {"name": "second"}}
        assert "too light" in tenant.create(sack).message
    finally:
        backend.stop()


@pytest.mark.parametrize("how", ["--server-side", "--server-side=false"])
def test_the_administrators_file_leaves_the_namespace_as_it_is(desk, tenant, how):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    tenant.plane.kubectl("apply", how, "-f", "-", stdin=to_yaml([namespace(tenant.namespace, level)]))
    before = tenant.api.get(f"/api/v1/namespaces/{tenant.namespace}").ok()
    file = desk.directory / "admin.yaml"
    run("import", MILL / "install.yaml", "-n", tenant.namespace, "--rewrite", "--admin-output", file)
    for command in (["apply", how], ["delete", "--wait=false"]):
        tenant.plane.kubectl(*command, "-f", file)
        assert tenant.api.get(f"/api/v1/namespaces/{tenant.namespace}").ok() == before


def test_another_namespaces_admin_gains_a_right_only_if_a_flag_asks(desk, tenant, new_tenant):
    other = new_tenant()
    admin_kubeconfig(other)
    file, resources = desk.directory / "admin.yaml", ("sacks.mill.example", "loaves.bakery.example")

    def granted(namespace, *flags):
        command = ("import", MILL / "install.yaml", "-n", tenant.namespace, "--rewrite", *flags)
        assert run(*command, "--admin-output", file).status == 0
        tenant.plane.kubectl("apply", "--server-side", "-f", file)
        return lambda: [desk.may(f"admin-of-{namespace}", "create", each, namespace) for each in resources]

    others = granted(other.namespace)
    own = granted(tenant.namespace, "--tenant", f"User/{desk.user}")
    eventually(lambda: all(own()))
    roles = tenant.api.get(f"/apis/{RBAC}/v1/clusterroles").ok()["items"]
    assert not [each for each in roles if "mill.example" in str(each["rules"])]  # None is yet to aggregate.
    assert not any(others())
    others = granted(other.namespace, "--aggregate-to-admin")
    eventually(lambda: all(others()))


@pytest.mark.parametrize(("version", "program"), [(3, "helm3"), (4, "helm")])
def test_helm_installs_upgrades_and_uninstalls_through_the_post_renderer(desk, tenant, version, program):
    desk.provide(helm=tool(program))
    shutil.copytree(MILL / "chart", desk.directory / "chart")
    *preparation, install, uninstall = recipe(f"With Helm {version}")
    desk.run("".join(preparation))
    desk.have_the_administrator_apply("bricks.kiln.example")

    def webhooks():
        route = tenant.api.get(f"{tenant.routes}/kiln").ok()
        return [(each["name"], each["timeoutSeconds"]) for each in route["spec"]["validating"]]

    desk.run(install)
    assert webhooks() == [("bricks.kiln.example", 5)]
    assert desk.may(f"system:serviceaccount:{tenant.namespace}:kiln", "update", "bricks.kiln.example")
    tenant.wait_for("kiln")
    deployment = tenant.path("deployments/kiln", "apps/v1")
    (volume,) = tenant.api.get(deployment).ok()["spec"]["template"]["spec"]["volumes"]
    assert "tls.key" in tenant.api.get(tenant.path(f"secrets/{volume['secret']['secretName']}")).ok()["data"]

    (desk.directory / "chart" / "values.yaml").write_text("timeoutSeconds: 7")
    desk.run(install)
    assert webhooks() == [("bricks.kiln.example", 7)]

    desk.run(uninstall)
    assert (tenant.api.get(f"{tenant.routes}/kiln").status, tenant.api.get(deployment).status) == (404, 404)


def warden(home, image):
    """An operator whose `Fail` webhook reviews every write in every namespace but its own."""
    hooks, service = served(rule("*/*", "*", "*", "*"), namespace=home)
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [home]}
    hooks["webhooks"][0]["namespaceSelector"] = {"matchExpressions": [others]}
    service["spec"]["ports"] = [{"port": 443}]
    backend = workload("--config=settings", secrets=["tls"], namespace=home)
    backend["spec"]["selector"] = {"matchLabels": {"app": "shop"}}
    pod_of(backend)["containers"][0]["image"] = image
    rights = [may("create", "leases", "coordination.k8s.io"), may("create", "events configmaps")]
    account = {"kind": "ServiceAccount", "name": "shop", "namespace": home}
    return [
        *(hooks, service, backend, role(*rights), binding("shop", account)),
        *(manifest("v1", "ConfigMap", each, home, data={"image": image}) for each in ("settings", "notes")),
        manifest("v1", "ServiceAccount", "shop", home),
    ]


@pytest.mark.parametrize(("version", "program"), [(3, "helm3"), (4, "helm")])
def test_a_dead_webhook_on_everything_lets_itself_be_repaired_and_uninstalled(desk, tenant, version, program):
    desk.provide(helm=tool(program))
    (templates := desk.directory / "chart" / "templates").mkdir(parents=True)
    shutil.copy(MILL / "chart" / "Chart.yaml", templates.parent)
    (templates / "all.yaml").write_text(to_yaml(warden(tenant.namespace, "broken")))
    *preparation, install, uninstall = recipe(f"With Helm {version}")
    desk.run("".join(preparation) + install)
    tenant.wait_for("shop")
    assert tenant.create().status == 500

    operator = tenant.plane.client(token=tenant.plane.token(tenant.namespace, "shop"))
    leases, lease = tenant.path("leases", "coordination.k8s.io/v1"), {"metadata": {"name": "leader"}}
    event = {"metadata": {"generateName": "a"}, "involvedObject": {"namespace": tenant.namespace}}
    assert tenant.api.post(leases, lease).status == 500
    operator.post(leases, lease).ok()
    operator.post(tenant.path("events"), event).ok()
    assert operator.post(tenant.path("configmaps"), lease).status == 500

    (templates / "all.yaml").write_text(to_yaml(warden(tenant.namespace, "good")))
    desk.run(install)
    assert '"image":"good"' in tenant.api.get(tenant.path("deployments/shop", "apps/v1")).text

    desk.run(uninstall)
    kinds = "deployments,services,serviceaccounts,configmaps,secrets,roles,webhookroutes"
    left = tenant.plane.kubectl("get", kinds, "-n", tenant.namespace, "-o", "name").stdout.split()
    assert set(left) - {"secret/webhook-proxy-backend"} == {"service/backend"}


def test_kustomize_runs_the_rewrite_as_a_transformer(desk, tenant):
    desk.provide(kustomize=tool("kustomize"))
    (base := desk.directory / "base").mkdir()
    shutil.copy(MILL / "install.yaml", base)
    (base / "kustomization.yaml").write_text("resources: [install.yaml]")
    build, apply = recipe("With kustomize")
    desk.run(build)
    assert "config.k" not in (desk.directory / "admin.yaml").read_text()
    desk.have_the_administrator_apply("sacks.mill.example")
    eventually(lambda: desk.may(desk.user, "update", "loaves.bakery.example"))
    assert "webhookroute.webhookproxy.dev/mill created" in desk.run(apply).stdout


def test_a_kubeconfig_drops_what_is_not_served_and_earns_no_right_on_other_operators(desk, tenant):
    tenant.plane.apply(definition("bricks.kiln.example"))
    eventually(lambda: tenant.api.get("/apis/kiln.example/v1").status == 200)
    stream = [*served(rule("*", groups="*")), manifest("absent.example/v1", "Monitor", "a")]
    (desk.directory / "install.yaml").write_text(to_yaml(stream))
    done = desk.run(recipe("With kubectl")[0].replace("--rewrite", '--rewrite --kubeconfig "$KUBECONFIG"'))
    assert "dropped: Monitor a: the cluster does not serve its kind" in done.stderr
    assert "configmaps" in (desk.directory / "tenant.yaml").read_text()
    assert "kiln.example" not in (desk.directory / "admin.yaml").read_text()


def test_the_admin_role_holds_every_right_that_a_rewritten_role_keeps(cluster):
    assumed = {
        (verb, each.group, target)
        for each in BUILT_IN.served
        for target in (each.resource, *(f"{each.resource}/{sub}" for sub in each.subresources))
        for verb in (*READ, *WRITE, "impersonate")
        if admin_may(verb, each.group, target)
    }
    assert ("watch", "", "pods/log") in assumed

    def all_are_held():  # The role is aggregated a moment after the cluster starts.
        rules = cluster.api.get(f"/apis/{RBAC}/v1/clusterroles/admin").ok()["rules"] or []
        held = {(v, g, r) for e in rules for v in e["verbs"] for g in e["apiGroups"] for r in e["resources"]}
        assert assumed - held == set()
        return True

    eventually(all_are_held)
