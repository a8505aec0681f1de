"""What a tenant can do to a cluster that it shares.

Each is a context manager. Entering prepares it, calling what it yields does the harm and returns any rows of
its own, and leaving takes it away.
"""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from proxy.model.names import ALLOWED_NAMESPACES, NAME_LABEL
from tests.benchmarks import pods
from tests.benchmarks.cluster import collection_of
from tests.benchmarks.results import Row, expect
from tests.benchmarks.tenants import ON_PODS, PODS
from tests.benchmarks.usage import cpu_seconds
from tests.support import chains, picky_cluster
from tests.support.installation import conditions_of
from tests.support.manifests import config_map, pod, policy, rule, service, unique, webhook
from tests.support.waiting import eventually

SECONDS = 12.5  # The least that is measured, and how long a neighbour that can keep going does so.
SHARING_NAMESPACES = [f"sharing-{number}" for number in range(100)]
SLOW_NAMESPACES = [f"slow-{number}" for number in range(24)]
HEAVY_NAMESPACES = [f"heavy-{number}" for number in range(12)]
NAMESPACES = [
    *(
        "hung",
        "many-rules",
        "wildcard",
        "refused",
        "late",
        "selector",
        "dead",
        "wordy",
        "one-slow",
        "literal",
        "unrouted",
        "chain",
        "owner",
        "rule",
    ),
    *SHARING_NAMESPACES,
    *SLOW_NAMESPACES,
    *HEAVY_NAMESPACES,
]

_OLD = {"admissionReviewVersions": ["v1beta1"]}
_SLOW = "object.data.all(a, object.data.all(b, object.data.text.split(' ').size() > 0))"
_OVERLOADED = {429, 504}  # The API server's own answers to a neighbour that sends more than it can take.
_RBAC = "rbac.authorization.k8s.io/v1"


@contextmanager
def hung_backend(world):
    """30 ReplicaSets, and then 100 writes at once, wait for a `Fail` Pod webhook that never answers."""

    def wait_for_a_pod():
        started, name = time.monotonic(), unique("web")
        world.cluster.create(_replica_set("unrouted", name))
        path = f"/api/v1/namespaces/unrouted/pods?labelSelector=app={name}"
        eventually(lambda: world.cluster.api.get(path).ok()["items"], timeout=120, interval=0.1)
        return time.monotonic() - started

    def harm():
        for number in range(30):
            world.cluster.create(_replica_set("hung", f"web-{number}"))
        first, later = wait_for_a_pod(), max(wait_for_a_pod() for _ in range(3))
        bodies = [json.dumps(pod()).encode() for _ in range(100)]
        _expect_failed_calls(_at_once(lambda body: world.post("hung", "pods", body), bodies))
        return [
            Row("an unrouted ReplicaSet's wait for its Pod, at first", "s", first),
            Row("the longest of its next three waits", "s", later, at_most=2),
        ]

    with world.routes(world.tenants["hung"].route(validating=[webhook("/hang", PODS)])):
        yield harm
        world.cluster.api.delete("/apis/apps/v1/namespaces/hung/replicasets").ok()


@contextmanager
def many_rules(world):
    """One route of 4,096 rules on `*/*`, of 16 versions each."""
    world.install_groups(60)
    numbers = itertools.count(2)

    def wide():
        return rule("*/*", "CREATE", "*", ["v1", *(f"v{next(numbers)}" for _ in range(15))])

    hooks = [webhook("/validate", *(wide() for _ in range(128)), name=f"w{n}.example.com") for n in range(32)]
    with world.submitting(world.tenants["many-rules"].route(validating=hooks)) as harm:
        yield harm


@contextmanager
def wildcard(world):
    """One rule on `*`, `v1` and `*`, among 260 groups."""
    world.install_groups(260)
    route = world.tenants["wildcard"].route(validating=[webhook("/validate", rule("*", "CREATE", "*"))])
    with world.submitting(route) as harm:
        yield harm


@contextmanager
def refused_rule(world):
    """A mutating rule that the cluster refuses, after which another tenant's new route must become Ready."""
    refused = world.tenants["refused"].route(mutating=[webhook("/label/a", rule("*", "CREATE", "*", "*"))])
    late = world.tenants["late"].route(mutating=[webhook("/label/a", PODS)])

    def is_refused():
        stored = world.cluster.api.get(f"{collection_of(refused)}/route").ok()
        return picky_cluster.MESSAGE in conditions_of(stored).get("Ready", {}).get("message", "")

    def harm():
        world.cluster.create(refused)
        eventually(is_refused, timeout=120, interval=0.25)
        return register_late()

    with picky_cluster.refusing_wildcards(world.cluster), world.submitting(late) as register_late:
        yield harm
        world.cluster.delete(refused)


@contextmanager
def large_selector(world):
    """A headless Service with a selector of 110,000 keys, in a namespace with no route."""
    selector = dict.fromkeys((f"k{number}" for number in range(110_000)), "")
    manifest = service("selector", "large", clusterIP="None", selector=selector)
    body = json.dumps(manifest).encode()
    yield lambda: expect("the Service's status", world.post("selector", "services", body), 201)
    world.cluster.delete(manifest)


@contextmanager
def dead_mutators(world):
    """8 writes of 900 KB meet 16 routes of 64 v1beta1 `Ignore` mutators, whose Service is deleted."""
    hooks = [webhook(f"/{number}", failurePolicy="Ignore", **_OLD) for number in range(64)]
    routes = [world.tenants["dead"].route(f"route-{number}", mutating=hooks) for number in range(16)]
    bodies = [json.dumps(config_map(data={"text": "x" * 900_000})).encode() for _ in range(8)]

    def harm():
        before = cpu_seconds(world.proxy)
        statuses = _at_once(lambda body: world.post("dead", "configmaps?dryRun=All", body), bodies)
        expect("writes that fail open", set(statuses) - _OVERLOADED, {201})
        return [Row("the proxy's processor time for those writes", "s", cpu_seconds(world.proxy) - before)]

    with world.routes(*routes):
        world.cluster.delete(service("dead"))
        small = json.dumps(config_map()).encode()
        eventually(lambda: world.post("dead", "configmaps", small) and "dead/backend" in world.proxy.output)
        yield harm
    world.cluster.create(service("dead"))


@contextmanager
def large_hung_updates(world):
    """12 namespaces each make 4 updates of a 1 MB ConfigMap, through 16 v1beta1 webhooks that hang."""
    hooks = [webhook("/hang", rule(operations="UPDATE"), name=f"w{n}.example.com", **_OLD) for n in range(16)]
    paths = [
        f"/api/v1/namespaces/{namespace}/configmaps/large-{number}"
        for namespace in HEAVY_NAMESPACES
        for number in range(4)
    ]
    for path in paths:
        collection, _, name = path.rpartition("/")
        status = world.cluster.api.post(collection, config_map(name, data={"text": "x" * 1_000_000})).status
        assert status in (201, 409), status

    def harm():
        label = {"metadata": {"labels": {"a": "b"}}}
        _expect_failed_calls(_at_once(lambda path: world.api.patch(path, label).status, paths))

    with world.routes(*(world.tenants[each].route(validating=hooks) for each in HEAVY_NAMESPACES)):
        yield harm


@contextmanager
def costly_conditions(world):
    """512 expressions of 8 KB, and 24 namespaces with slow conditions, beside another's 6 large writes."""

    def wordy(number):
        return f"[{','.join(map(str, range(10_000 + number, 11_300 + number)))}].size() > 0"

    hooks = [_conditional(f"w{n}", *map(wordy, range(4 * n, 4 * n + 4))) for n in range(128)]
    routes = [world.tenants["wordy"].route(f"route-{n}", validating=hooks[n::32]) for n in range(32)]
    slow = [world.tenants[each].route(validating=[_conditional("slow", _SLOW)]) for each in SLOW_NAMESPACES]

    def keep_writing(namespace):
        return _keep_writing_slowly(world, namespace) if namespace else world.make_large_writes(6)

    def harm():
        *of_slow, _, _ = _at_once(keep_writing, [*SLOW_NAMESPACES, "wordy", None])
        assert 403 in set().union(*of_slow), f"no slow condition reached a limit: {of_slow}"

    # Only while the routes are created, which would otherwise wait a minute for the namespace's share.
    hurry = policy("hurry", {NAME_LABEL: "wordy"}, budgets={"maxConditionShare": 1, "conditionTimeout": 2})
    world.cluster.apply(hurry)
    with world.routes(*slow, *routes):
        world.cluster.kubectl("delete", "webhookroutepolicy", "hurry")
        yield harm


@contextmanager
def slow_condition(world):
    """One namespace keeps writing, and each write's match condition runs into --condition-timeout."""
    namespace = "one-slow"

    def harm():
        assert 403 in _keep_writing_slowly(world, namespace), "the condition reached no limit"

    with world.routes(world.tenants[namespace].route(validating=[_conditional("slow", _SLOW)])):
        yield harm


def _conditional(name, *expressions):
    conditions = [{"name": f"c{n}", "expression": each} for n, each in enumerate(expressions)]
    return webhook("/validate", name=f"{name}.example.com", matchConditions=conditions)


def _keep_writing_slowly(world, namespace):
    """Returns the statuses."""
    data = dict.fromkeys(map(str, range(200)), "") | {"text": "a " * 10_000}
    body = json.dumps(config_map(data=data)).encode()
    return {world.post(namespace, "configmaps?dryRun=All", body) for _ in _repeatedly(0.25)}


def _repeatedly(pause):
    until = time.monotonic() + SECONDS
    while time.monotonic() < until:
        yield
        time.sleep(pause)


@contextmanager
def literal_wildcard(world):
    """The holder of a Role on the literal `pods/*` keeps submitting a route for every subresource of Pods."""
    grants = [
        {"apiGroups": [""], "resources": ["pods", "pods/*"], "verbs": ["*"]},
        {"apiGroups": ["webhookproxy.dev"], "resources": ["webhookroutes"], "verbs": ["create"]},
    ]
    metadata = {"apiVersion": _RBAC, "metadata": {"name": "literal", "namespace": "literal"}}
    subject = {
        "subjects": [{"kind": "User", "name": "literal"}],
        "roleRef": {"kind": "Role", "name": "literal"},
    }
    objects = [metadata | {"kind": "Role", "rules": grants}, metadata | {"kind": "RoleBinding", **subject}]
    author = world.cluster.client(user="literal")
    route = world.tenants["literal"].route(validating=[webhook("/validate", rule("pods/*"))])

    def is_refused():
        answer = author.post(collection_of(route), route)
        assert answer.status != 201, "a route on pods/* was stored"
        return answer.status == 403 and "lacks rights" in answer.message

    def harm():
        assert [is_refused() for _ in _repeatedly(0.1)].count(True), "the guard refused no route on pods/*"

    for each in objects:
        world.cluster.create(each)
    eventually(is_refused)
    yield harm
    for each in objects:
        world.cluster.delete(each)


def give_a_costly_chain(tenant):
    """60 CAs, each of whose signatures takes as long to check as to make."""
    tenant.identity = chains.under_many_cas(tenant.hostname, 60, chains.long_exponent_key())


@contextmanager
def costly_chain(world):
    """Eight routes name a backend that shows the costly chain, and every write needs new handshakes."""
    routes = [world.tenants["chain"].route(f"route-{n}", validating=[webhook("/validate")]) for n in range(8)]

    def harm():
        path = "/api/v1/namespaces/chain/configmaps?dryRun=All"
        answers = [world.api.post(path, config_map()) for _ in _repeatedly(0.1)]
        _expect_failed_calls(each.status for each in answers)
        assert any("handshake" in each.message for each in answers), answers[-1].text

    with world.routes(*routes):
        yield harm


@contextmanager
def shared_service(world):
    """A Service that 100 namespaces' routes use is edited 20 times a second, with 15 KB of consent."""
    route = world.tenants["owner"].route(validating=[ON_PODS])
    route["spec"]["backend"]["service"]["namespace"] = "owner"
    routes = [route | {"metadata": {"name": "route", "namespace": each}} for each in SHARING_NAMESPACES]
    strangers = [f"stranger-{number}-*" for number in range(900)]

    def edit():
        consent = {ALLOWED_NAMESPACES: ",".join([*strangers, unique("guest"), *SHARING_NAMESPACES])}
        path = "/api/v1/namespaces/owner/services/backend"
        return world.api.patch(path, {"metadata": {"annotations": consent}}).status

    def harm():
        expect("edits of the Service", {edit() for _ in _repeatedly(0.05)} - _OVERLOADED, {200})
        eventually(lambda: world.cluster.refusal(SHARING_NAMESPACES[-1]))

    edit()
    with world.routes(*routes):
        yield harm


@contextmanager
def costly_rule(world):
    """Four clients of one namespace keep writing, and a rule in `validations` runs into a limit each time."""
    hook = {"name": "costly.example.com", "rules": [rule()], "validations": [{"expression": _SLOW}]}

    def harm():
        statuses = set()
        for _ in range(8):  # Among other slow namespaces, it may wait longer for a worker than a write can.
            statuses.update(*_at_once(lambda each: _keep_writing_slowly(world, each), ["rule"] * 4))
            if 403 in statuses:
                break
        assert 403 in statuses and 201 not in statuses, f"the rule reached no limit: {statuses}"

    with world.routes(world.tenants["rule"].route(validating=[hook])):
        yield harm


BY_NAME = {
    "a hung backend": hung_backend,
    "4,096 wildcard rules": many_rules,
    "a wildcard on 260 groups": wildcard,
    "a refused rule": refused_rule,
    "a huge selector": large_selector,
    "1,024 dead mutators": dead_mutators,
    "48 large hung updates": large_hung_updates,
    "a slow condition": slow_condition,
    "costly conditions": costly_conditions,
    "refused routes": literal_wildcard,
    "a costly certificate chain": costly_chain,
    "edits of a shared Service": shared_service,
    "a costly rule": costly_rule,
}


def _expect_failed_calls(statuses):
    expect("writes that meet a hung backend", set(statuses) - _OVERLOADED, {500})


def _at_once(action, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(action, items))


def _replica_set(namespace, name):
    template = {"metadata": {"labels": {"app": name}}, "spec": pods.pod(name)["spec"]}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}
