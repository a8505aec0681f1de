"""What `import` prints, and what it assumes, against the real API server."""

import subprocess

import pytest

from proxy.routing.builtin import BUILT_IN, BUILT_IN_GROUPS
from proxy.tools.importer.admin import admin_holds
from proxy.validation.rights import Right
from tests.support.commands import FIXTURES, admin_kubeconfig, configuration, definition, native, run
from tests.support.manifests import rule, unique
from tests.support.proxy import COMMAND
from tests.support.waiting import eventually

# What the table has, and a cluster before this minor version may lack.
SINCE = {
    37: {"clustertrustbundles", "devicetaintrules", "podcertificaterequests", "storageversionmigrations"}
}
SINCE[36] = {"mutatingadmissionpolicies", "mutatingadmissionpolicybindings"}
SINCE[34] = {
    "deviceclasses",
    "ipaddresses",
    "pods/resize",
    "resourceclaims",
    "resourceclaimtemplates",
    "resourceslices",
    "servicecidrs",
    "volumeattributesclasses",
}


def test_the_table_of_built_in_resources_agrees_with_discovery(cluster):
    served = set()
    for group in BUILT_IN_GROUPS:
        for version in BUILT_IN.versions(group):
            answer = cluster.api.get(f"/apis/{group}/{version}" if group else f"/api/{version}")
            for each in answer.json["resources"] if answer.status == 200 else ():
                is_subresource = "/" in each["name"]
                if is_subresource or {"create", "update"} & set(each["verbs"]):
                    kind = "" if is_subresource else each["kind"]
                    served.add((group, version, each["name"], kind, each["namespaced"]))
    table = {
        (each.group, each.version, name, kind, each.namespaced)
        for each in BUILT_IN.served
        for name, kind in [
            (each.resource, each.kind),
            *((f"{each.resource}/{s}", "") for s in each.subresources),
        ]
    }
    assert served - table == set()
    absent = {name for _, _, name, _, _ in table - served}
    allowed = {name for minor, names in SINCE.items() if cluster.minor_version() < minor for name in names}
    assert {name for name in absent if not {name, name.partition("/")[0]} & allowed} == set()

    groups = cluster.api.get("/apis").ok()["groups"]
    stable = {
        (group["name"], each["version"])
        for group in groups
        for each in group["versions"]
        if each["version"][1:].isdigit() and (group["name"].endswith(".k8s.io") or "." not in group["name"])
    }
    assert stable <= {(each.group, each.version) for each in BUILT_IN.served}


def test_the_admin_role_holds_every_right_that_import_counts_on(cluster):
    assumed = {
        right
        for each in BUILT_IN.served
        for subresource in ("", *each.subresources)
        for verb in ("get", "create", "update", "delete")
        if admin_holds(right := Right(each.group, each.resource, subresource, verb))
    }
    assert Right("", "pods", "", "create") in assumed

    def all_are_held():  # The role is aggregated a moment after the cluster starts.
        rules = cluster.api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/admin").ok()["rules"] or []
        held = {
            Right(group, *resource.partition("/")[::2], verb)
            for each in rules
            for group in each["apiGroups"]
            for resource in each["resources"]
            for verb in each["verbs"]
        }
        assert assumed - held == set()
        return True

    eventually(all_are_held)


@pytest.mark.parametrize(
    ("fixture", "as_admin"), [("operator", False), ("policy-engine", True), ("legacy", True)]
)
def test_imported_routes_are_accepted_under_strict_validation(cluster, tenant, fixture, as_admin):
    result = run("import", FIXTURES / f"{fixture}.yaml", "-n", tenant.namespace)
    kubeconfig = admin_kubeconfig(tenant) if as_admin else None
    arguments = ("apply", "--validate=strict", "-f", "-")
    done = cluster.kubectl(*arguments, stdin=result.out, kubeconfig=kubeconfig)
    assert done.stdout.count("created") == 3
    # `admin` may not write pods/ephemeralcontainers, so the engine's wildcard no longer covers it.
    warnings = ["kubectl debug" in each for each in done.stderr.splitlines()]
    assert warnings == ([True] if fixture == "policy-engine" else [])


def test_a_kubeconfig_settles_what_exists_and_what_is_namespaced(cluster, tenant, tmp_path):
    group = f"{unique('shop')}.example"
    crds = [definition(f"orders.{group}"), definition(f"regions.{group}", "Cluster")]
    cluster.apply(*crds)
    source = tmp_path / "native.yaml"
    hooks = [native("all", rule("*", groups=group)), native("absent", rule("bills", groups=group))]
    source.write_text(str(configuration(*hooks)))
    command = [COMMAND, "import", source, "-n", tenant.namespace, "--kubeconfig", admin_kubeconfig(tenant)]

    def narrowed():
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "resources: [orders]" in done.stdout, done.stderr
        return done

    try:
        done = eventually(narrowed)
    finally:
        cluster.kubectl("delete", "crd", "--wait=false", *(each["metadata"]["name"] for each in crds))
    assert f'"absent" of hooks: no rule is left: removed what does not exist: bills.{group}' in done.stderr
