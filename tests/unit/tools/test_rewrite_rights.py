"""Who gets which rights from `import --rewrite`. The end-to-end tests put them to the API server."""

import pytest

from tests.support.commands import definition
from tests.support.manifests import rule
from tests.support.streams import RBAC, Split, binding, may, names_in, rights_in, role, served, workload

ORDERS = definition("orders.shop.example", subresources=["status"])
OUTSIDER = {"kind": "ServiceAccount", "name": "prometheus", "namespace": "monitoring"}


def split_of(*objects, **options):
    return Split(workload(), *objects, **options)


def test_the_administrator_grants_only_what_admin_lacks():
    split = split_of(
        role(may("get update", "pods pods/status"), may("get", "orders", "shop.example")), binding()
    )
    assert rights_in(split.tenant) == {"get /pods", "update /pods", "get /pods/status"}
    assert rights_in(split.admin) == {"update /pods/status", "get shop.example/orders"}


def test_the_tenants_roles_are_the_same_with_and_without_the_crds():
    stream = [role(may("get", "*", "*"), may("*", "orders regions", "shop.example")), binding()]
    regions = definition("regions.shop.example", "Cluster")
    assert split_of(*stream).tenant == split_of(*stream, ORDERS, regions).tenant


@pytest.mark.parametrize("stream", [[role(may("*", "*", "*")), binding()], [binding("cluster-admin")]])
def test_every_right_becomes_those_that_do_not_lift_the_tenants_limits(stream):
    split = split_of(ORDERS, *stream)
    rights = rights_in(split.tenant + split.admin)
    assert {"create /pods/exec", "update shop.example/orders/finalizers", "list /resourcequotas"} <= rights
    forbidden = {"update /namespaces", "patch /resourcequotas", "update /resourcequotas/status", "get /nodes"}
    assert not rights & {*forbidden, "delete /limitranges", f"bind {RBAC}/roles"}
    assert not [each for each in rights if "*" in each]


@pytest.mark.parametrize(
    "refused",
    [
        may("bind escalate", "roles", RBAC),
        may("impersonate", "users"),
        may("update", "webhookroutes/status", "webhookproxy.dev"),
        may("get", "pods/*"),
        may("get", "ingresses", "extensions"),
    ],
)
def test_a_role_with_nothing_to_grant_goes_with_its_binding(refused):
    split = split_of(role(refused), binding())
    assert (names_in(split.tenant), names_in(split.admin)) == (["Deployment shop"], [])
    assert "dropped: ClusterRoleBinding shop" in split.notes("dropped")


def test_resource_names_still_limit_a_rule():
    split = split_of(role(may("update", "secrets pods/status") | {"resourceNames": ["a"]}), binding())
    roles = [each for each in split.tenant + split.admin if each["kind"] == "Role"]
    assert [each["rules"][0]["resourceNames"] for each in roles] == [["a"], ["a"]]


def test_an_aggregated_role_gets_the_rules_of_those_that_it_selects():
    part, other = role(may("get", "pods"), name="part"), role(may("get", "secrets"), name="other")
    part["metadata"]["labels"] = {"part-of": "shop"}
    whole = role(aggregationRule={"clusterRoleSelectors": [{"matchLabels": {"part-of": "shop"}}]})
    assert rights_in(split_of(part, other, whole, binding()).tenant) == {"get /pods"}


def test_a_binding_to_a_built_in_role_stays_only_if_admin_covers_that():
    split = split_of(binding("view"), binding("system:auth-delegator"))
    assert split.one("RoleBinding")["roleRef"] == {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"}


def test_an_outsider_keeps_only_what_the_tenant_could_give_it():
    rules = (may("get", "pods"), may("update", "pods/status"))
    split = split_of(
        role(*rules, namespace="shop-system"), binding("shop", OUTSIDER, namespace="shop-system")
    )
    assert (split.one("RoleBinding")["subjects"], rights_in(split.admin)) == ([OUTSIDER], set())
    assert names_in(split_of(role(*rules), binding("shop", OUTSIDER)).tenant) == ["Deployment shop"]


def test_roles_that_would_share_a_name_keep_their_own_bindings():
    stream = [
        each
        for namespace, resource in ((None, "pods"), ("shop-system", "secrets"), ("jobs", "services"))
        for each in (role(may("get", resource), namespace=namespace), binding(namespace=namespace))
    ]
    split = split_of(*stream)
    bound = {
        each["metadata"]["name"]: rights_in([split.one("Role", each["roleRef"]["name"])])
        for each in split.tenant
        if each["kind"] == "RoleBinding"
    }
    assert bound == {"shop": {"get /secrets"}, "shop-jobs": {"get /services"}, "shop-cluster": {"get /pods"}}


def test_a_route_never_earns_admin_a_right_on_kubernetes_own_resources():
    rules = [rule("pods resourcequotas"), rule("ingresses", groups="extensions"), rule("things", groups="*")]
    split = Split(*served(*rules, rule("bills", groups="other.example")))
    kept = split.one("WebhookRoute")["spec"]["validating"][0]["rules"]
    assert kept == [rule("pods"), rule("bills", groups="other.example")]
    assert rights_in(split.admin) == {"get other.example/bills", "create other.example/bills"}
    assert "bills.other.example: the administrator's file gives nobody" in split.notes("check")


def test_a_named_tenant_gets_a_role_in_its_namespace_and_nothing_is_aggregated():
    split = Split(ORDERS, flags=["--tenant=group/shop", "--tenant=ServiceAccount/ci"])
    its_role, its_binding, _ = split.admin
    assert "create shop.example/orders" in rights_in([its_role])
    assert its_binding["subjects"] == [
        {"kind": "Group", "name": "shop", "apiGroup": RBAC},
        {"kind": "ServiceAccount", "name": "ci", "namespace": "team-a"},
    ]


def test_aggregation_is_asked_for_by_a_flag_and_named_in_the_summary():
    split = Split(ORDERS, flags=["--aggregate-to-admin"])
    assert split.admin[0]["metadata"]["labels"] == {f"{RBAC}/aggregate-to-admin": "true"}
    assert "create shop.example/orders" in rights_in(split.admin, "ClusterRole")
    assert "It grants the admin of EVERY namespace" in split.summary


def test_two_operators_of_one_group_do_not_replace_each_others_role():
    first, second = (Split(definition(f"{each}.shop.example")).admin for each in ("orders", "bills"))
    assert names_in(first, "Role") != names_in(second, "Role")


def test_the_use_of_a_security_context_constraint_is_withheld():
    split = Split(
        workload(), role(may("use", "securitycontextconstraints", "security.openshift.io")), binding()
    )
    assert not rights_in(split.admin)
    assert "limits: use securitycontextconstraints" in split.notes("dropped")


def test_a_wildcard_grants_no_verb_that_a_resource_lacks():
    granted = rights_in(Split(workload(), role(may("get", "*")), binding()).admin)
    assert "get /podtemplates" in granted
    assert not granted & {"get /bindings", "get /pods/binding", "get /serviceaccounts/token"}


def test_a_wildcard_covers_a_custom_resource_that_only_another_role_shows():
    other = role(may("get", "stores", "shop.example"), may("get", "*", "other.example"), name="store")
    granted = rights_in(Split(workload(), role(may("patch", "*", "*")), binding(), other).admin)
    assert {each for each in granted if ".example" in each} == {"patch shop.example/stores"}


def test_an_aggregating_role_loses_its_own_rules_and_says_whose_it_has():
    member = role(may("get", "pods"), name="member")
    member["metadata"]["labels"] = {"a": "b"}
    selectors = {"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]}
    split = Split(workload(), member, role(may("update", "endpoints"), aggregationRule=selectors), binding())
    assert rights_in(split.tenant + split.admin) == {"get /pods"}
    assert "aggregates only these ClusterRoles of the input: member" in split.notes("changed")


def test_an_outsider_whose_rights_move_to_the_tenants_namespace_has_a_note():
    everyone = binding("shop", {"kind": "Group", "name": "system:authenticated"}, namespace="shop-system")
    split = Split(role(may("get", "configmaps"), namespace="shop-system"), everyone)
    assert "outsiders rights in team-a: Group system:authenticated" in split.notes("check")


def test_an_unbound_role_of_a_system_namespace_is_dropped():
    split = Split(workload(), role(may("get", "pods"), namespace="kube-system"))
    assert names_in(split.tenant) == ["Deployment shop"]
    assert "Role shop" in split.notes("dropped")
