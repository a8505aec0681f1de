"""Route tables built in memory, and strategies for any route that the CRD admits."""

from hypothesis import strategies as st

from proxy.controllers.registration import packing
from proxy.controllers.registration.subscriptions import subscriptions_of
from proxy.controllers.registration.writer import Inputs, Subscribers
from proxy.model.discovery import Discovery, Served
from proxy.model.objects import Metadata
from proxy.model.route import RouteSpec
from proxy.routing.builtin import BUILT_IN
from proxy.routing.policy import Policy
from proxy.routing.route import compile_route
from proxy.routing.table import RouteTable

BACKEND = {"service": {"name": "backend"}, "caFrom": {"name": "ca"}}
DISCOVERY = Discovery(
    [
        *BUILT_IN.served,
        *(
            Served("shop.example", v, "orders", "Order", True, frozenset(["status"]))
            for v in ("v1", "v2", "v3")
        ),
    ]
)


def compiled(namespace="team", name="route", **lists):
    return compile_route(Metadata(name, namespace), RouteSpec.model_validate({"backend": BACKEND, **lists}))


def table_of(type_, hooks_by_namespace, discovery=DISCOVERY):
    table = RouteTable(Policy())
    table.discovery = discovery
    for namespace, hooks in hooks_by_namespace.items():
        with table.editing(namespace) as tenant:
            named = [{**hook, "name": f"w{number}"} for number, hook in enumerate(hooks)]
            tenant.routes["route"] = compiled(namespace, **{type_: named})
    return table


def plan_of(type_, table, entry_bytes=2000):
    subscribers = Subscribers()
    for namespace in table.routed_namespaces():
        policy = table.policy.for_namespace(namespace)
        inputs = Inputs(table.in_force(namespace, type_), policy, table.discovery)
        subscribers.update(namespace, inputs, subscriptions_of(*inputs))
    return packing.pack(subscribers.entries(), entry_bytes)


def _some(words, *others):
    return st.lists(st.one_of(st.sampled_from(words.split(" ")), *others), min_size=1, max_size=4)


def hooks_by_namespace(*odd_names):
    """Few enough names that rules overlap and meet real resources. `odd_names` are mixed in."""
    resources = "* */* */status pods pods/* pods/exec events events/* orders orders/status"
    rule = {
        "apiGroups": _some(" * shop.example autoscaling events.k8s.io rbac.authorization.k8s.io", *odd_names),
        "apiVersions": _some("v1 v2 v3 *", *odd_names),
        "resources": _some(f"{resources} horizontalpodautoscalers roles", *odd_names),
        "operations": _some("CREATE UPDATE DELETE CONNECT *"),
    }
    hook = {
        "rules": st.lists(st.fixed_dictionaries(rule), min_size=1, max_size=3),
        "failurePolicy": st.sampled_from(["Fail", "Ignore"]),
        "matchPolicy": st.sampled_from(["Equivalent", "Exact"]),
        "timeoutSeconds": st.integers(1, 30),
    }
    hooks = st.lists(st.fixed_dictionaries(hook), min_size=1, max_size=3)
    return st.dictionaries(st.sampled_from(["a", "b", "c", "d", "e"]), hooks, min_size=1)
