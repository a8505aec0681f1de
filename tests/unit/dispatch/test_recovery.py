"""Which writes self-recovery covers. tests/e2e/test_recovery.py has the real controllers."""

import asyncio
import json

import pytest

from proxy.budgets.budget import Budgets
from proxy.dispatch.recovery import SelfRecovery
from proxy.model.admission import Review
from proxy.model.objects import ServiceSpec
from proxy.model.patterns import Namespaces
from proxy.routing.policy import Policy
from proxy.routing.table import RouteTable
from proxy.sources.lookups import CACHE_SECONDS, ClusterLookups
from tests.support.clock import on_fake_clock
from tests.support.manifests import pod
from tests.support.memory_cluster import Answer, Link, MemoryCluster, refusal
from tests.support.routes import BACKEND, compiled
from tests.support.site import review

OWN, OTHER = {"app": "backend", "tier": "admission"}, {"app": "shop"}
CONTROLLER = "system:serviceaccount:kube-system:replicaset-controller"


def workload(name, labels=OWN, image="backend:1", born=0, owner=None, replicas=1):
    """Its uid is its name."""
    metadata = {"name": name, "uid": name, "creationTimestamp": f"2026-01-01T00:00:{born:02}Z"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"image": image}]}}
    return owned_by({"metadata": metadata, "spec": {"replicas": replicas, "template": template}}, owner)


def owned_by(manifest, uid, api_version="apps/v1"):
    references = [{"apiVersion": api_version, "uid": uid, "controller": True}] if uid else None
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": references}}


class Team(MemoryCluster):
    """A namespace with one route, whose backend has the Pod `own`. `editors` holds (user, verb)."""

    def __init__(self, *, on_files=False, selector=None, **backend):
        super().__init__()
        self.table, self.editors, self.intercept = RouteTable(Policy()), set(), self.authorize
        self.budgets = Budgets(self.table.policy)
        self.route = self.add_route("route", "backend", {"app": "backend"} if selector is None else selector)
        self.route.self_recovery = backend.get("selfRecovery", True)
        lookups = None if on_files else ClusterLookups(Link(self).api, self.budgets)
        self.recovery = SelfRecovery(self.table, lookups)
        self.put("pods", pod("own", OWN), "team")
        self.put("pods", pod("other", OTHER), "team")

    def add_route(self, name, service, selector, owner="team"):
        route = compiled(name=name, backend=BACKEND | {"service": {"name": service, "namespace": owner}})
        with self.table.editing(owner) as tenant:
            tenant.services[service] = ServiceSpec(selector=selector, consent=Namespaces.of_annotation("*"))
        with self.table.editing("team") as tenant:
            tenant.routes[name] = route
        return route

    def having(self, **workloads):
        for resource, manifests in workloads.items():
            for manifest in manifests:
                self.put(resource, manifest, "team")
        return self

    async def authorize(self, request):
        if request.resource != "subjectaccessreviews":
            return None
        user, asked = request.body["spec"]["user"], request.body["spec"]["resourceAttributes"]
        is_the_route = (asked["namespace"], asked["resource"], asked["name"]) == (
            "team",
            "webhookroutes",
            "route",
        )
        return Answer({"status": {"allowed": is_the_route and (user, asked["verb"]) in self.editors}})

    async def covers(self, target, obj, user=CONTROLLER, groups=(), **request):
        """`target` is spelled as `pods/status` or `deployments.apps`."""
        resource, _, subresource = target.partition("/")
        resource, _, group = resource.partition(".")
        request |= {"userInfo": {"username": user, "groups": list(groups)}, "subResource": subresource}
        request.setdefault("name", obj["metadata"].get("name", ""))
        body = review("team", obj, resource=resource, group=group, **request)
        if request.get("operation") == "DELETE":
            body["request"] |= {"object": None, "oldObject": obj}
        return await self.recovery.covers(self.route, Review(json.dumps(body).encode()).request)


def named(name, labels=None):
    return {"metadata": {"name": name, "labels": labels}}


def token_for(name, kind="Pod"):
    return named("default") | {"spec": {"boundObjectRef": {"kind": kind, "name": name}}}


def slice_of(service):
    return named("slice", {"kubernetes.io/service-name": service})


# For each step of a restart, the backend's own object and another.
STEPS = {
    "pods": (pod(labels=OWN), pod(labels=OTHER)),
    "pods/status": (pod(labels=OWN), pod()),
    "pods/binding": (named("own"), named("other", OWN)),
    "bindings": (named("own"), named("absent")),
    "pods/eviction": (named("own"), named("other", OWN)),
    "serviceaccounts/token": (token_for("own"), token_for("other")),
    "endpoints": (named("backend"), named("shop", OWN)),
    "endpointslices.discovery.k8s.io": (slice_of("backend"), slice_of("shop")),
    "controllerrevisions.apps": (named("revision", OWN), named("revision", OTHER)),
    "deployments.apps": (workload("backend"), workload("shop", OTHER)),
    "daemonsets.apps/status": (workload("backend"), workload("shop", OTHER)),
    "deployments.apps/scale": (named("backend"), named("shop")),
}


@pytest.mark.parametrize("target", STEPS)
@on_fake_clock
async def test_each_step_of_a_restart_is_covered_for_the_backend_and_for_a_component_alone(target):
    team = Team().having(deployments=[workload("backend"), workload("shop", OTHER)])
    own, other = STEPS[target]
    assert await team.covers(target, own)
    assert not await team.covers(target, other)
    assert not await team.covers(target, own, user="mallory")


@pytest.mark.parametrize("target", ["resourcequotas", "poddisruptionbudgets.policy"])
@on_fake_clock
async def test_the_counts_that_the_api_server_keeps_of_pods_are_covered_and_their_limits_are_not(target):
    assert await Team().covers(f"{target}/status", named("any"), user="system:apiserver")
    assert not await Team().covers(target, named("any"), user="system:apiserver")


@pytest.mark.parametrize(
    ("target", "obj"),
    [
        ("configmaps", named("own", OWN)),
        ("pods.shop.example", named("own", OWN)),
        ("pods/exec", named("own", OWN)),
        ("pods/ephemeralcontainers", named("own", OWN)),
        ("jobs.batch", workload("own")),
        ("serviceaccounts/token", token_for("own", "Secret")),
        ("serviceaccounts/token", named("own", OWN)),
        ("pods", {"metadata": {"labels": "malformed"}}),
    ],
)
@on_fake_clock
async def test_what_a_restart_does_not_take_is_not_covered(target, obj):
    assert not await Team().covers(target, obj)


@pytest.mark.parametrize(
    ("old", "new", "covered"), [(OWN, OWN, True), (OTHER, OWN, False), (OWN, OTHER, False)]
)
@on_fake_clock
async def test_an_update_is_covered_if_the_pod_is_the_backends_before_and_after(old, new, covered):
    update = {"operation": "UPDATE", "oldObject": pod(labels=old)}
    assert await Team().covers("pods", pod(labels=new), **update) == covered


@on_fake_clock
async def test_a_deletion_is_judged_by_the_old_object_whoever_owns_it():
    assert await Team().covers("pods", owned_by(pod(labels=OWN), "gone"), operation="DELETE")
    assert not await Team().covers("pods", pod(labels=OTHER), operation="DELETE")


@pytest.mark.parametrize(
    ("user", "groups", "covered"),
    [
        ("system:kube-controller-manager", (), True),
        ("system:kube-scheduler", (), True),
        ("system:node:worker-1", ("system:nodes",), True),
        ("root", ("system:masters",), True),
        ("patcher", (), True),
        ("updater", (), True),
        ("creator", (), False),
        ("system:anonymous", (), False),
        ("system:serviceaccount:team:default", ("system:serviceaccounts",), False),
        ("system:serviceaccount:kube-system-2:default", (), False),
        ("oidc:system:kube-scheduler", (), False),
        ("system:kube-scheduler-2", (), False),
    ],
)
@on_fake_clock
async def test_the_writer_must_be_a_component_or_may_change_the_route(user, groups, covered):
    team = Team()
    team.editors |= {("patcher", "patch"), ("updater", "update"), ("creator", "create")}
    assert await team.covers("pods", pod(labels=OWN), user, groups) == covered


@on_fake_clock
async def test_a_route_can_switch_it_off():
    assert not await Team(selfRecovery=False).covers("pods", pod(labels=OWN))


@on_fake_clock
async def test_a_service_without_a_selector_has_no_pods():
    team = Team(selector={}).having(deployments=[workload("backend")])
    assert not await team.covers("pods", pod(labels=OWN))
    assert not await team.covers("pods/binding", named("own"))
    assert not await team.covers("deployments.apps/scale", named("backend"))


@pytest.mark.parametrize(("owner", "covered"), [("team", True), ("platform", False)])
@on_fake_clock
async def test_the_backend_of_another_route_is_covered_if_it_runs_in_this_namespace(owner, covered):
    team = Team()
    team.add_route("second", "shop", OTHER, owner)
    assert await team.covers("pods", pod(labels=OTHER)) == covered


DEPLOYED = {
    "deployments": [workload("deployment", image="backend:3"), workload("later", image="miner", born=8)],
    "statefulsets": [
        workload("unselected", OTHER),
        workload("forged", image="miner", born=7, owner="deployment"),
    ],
    "replicasets": [
        workload("history", owner="deployment", replicas=0),
        workload("replaced", image="backend:2", born=1, owner="deployment"),
        workload("current", OWN | {"pod-template-hash": "x"}, "backend:3", born=2, owner="deployment"),
        workload("bare", image="miner", born=3),
        workload("adopted", image="miner", born=4, owner="deployment"),
        workload("relabelled", OWN | {"privileged": "yes"}, "backend:3", born=5),
    ],
}


@pytest.mark.parametrize(
    ("owner", "covered"),
    [
        *((each, True) for each in ("current", "replaced")),
        *((each, False) for each in ("history", "bare", "adopted", "relabelled", "later", "forged", "job")),
    ],
)
@on_fake_clock
async def test_a_controllers_pod_is_covered_only_for_the_oldest_workload(owner, covered):
    team = Team().having(**DEPLOYED)
    assert await team.covers("pods", owned_by(pod(labels=OWN), owner)) == covered


@pytest.mark.parametrize("resource", ["statefulsets", "daemonsets", "replicasets"])
@on_fake_clock
async def test_any_kind_of_workload_can_be_the_backends_and_naming_it_as_owner_gains_nothing(resource):
    team = Team().having(**{resource: [workload("own")]})
    team.having(replicasets=[workload("forged", image="miner", born=1, owner="own")])
    assert await team.covers("pods", owned_by(pod(labels=OWN), "own"))
    assert not await team.covers("pods", owned_by(pod(labels=OWN), "forged"))


@pytest.mark.parametrize(
    ("replicas", "resource", "owner"),
    [(0, "replicasets", None), (0, "replicasets", "own"), (1, "replicasets", None), (1, "daemonsets", "own")],
)
@on_fake_clock
async def test_a_deployment_with_no_running_replica_set_leaves_no_place_to_take(replicas, resource, owner):
    team = Team().having(deployments=[workload("own", owner="operator", replicas=replicas)])
    team.having(**{resource: [workload("second", image="miner", born=1, owner=owner)]})
    assert not await team.covers("pods", owned_by(pod(labels=OWN), "second"))


@on_fake_clock
async def test_a_replica_set_is_created_only_for_the_backends_own_deployment():
    team = Team().having(**DEPLOYED)
    assert await team.covers("replicasets.apps", workload("new", owner="deployment"))
    assert not await team.covers("replicasets.apps", workload("new", owner="later"))


@on_fake_clock
async def test_a_controller_manager_with_every_right_gains_nothing_by_it_and_an_operator_does():
    team, root = Team().having(**DEPLOYED), ("root", ["system:masters"])
    assert not await team.covers("pods", owned_by(pod(labels=OWN), "job", "batch/v1"), *root)
    assert await team.covers("pods", owned_by(pod(labels=OWN), "shop", "shop.example/v1"), *root)
    assert not await team.covers("pods", owned_by(pod(labels=OWN), "shop", "shop.example/v1"))


@on_fake_clock
async def test_with_route_files_the_review_alone_decides():
    team = Team(on_files=True)
    team.editors.add(("patcher", "patch"))
    assert await team.covers("pods", owned_by(pod(labels=OWN), "any"))
    assert await team.covers("endpoints", named("backend"))
    assert not await team.covers("pods", owned_by(pod(labels=OWN), "job", "batch/v1"))
    assert not await team.covers("pods", pod(labels=OWN), user="patcher")
    assert not await team.covers("pods/binding", named("own"))


NEEDING_A_LOOK_UP = pytest.mark.parametrize(
    "write",
    [
        ("pods/binding", named("own")),
        ("pods", owned_by(pod(labels=OWN), "current")),
        ("pods", pod(labels=OWN), "patcher"),
    ],
    ids=["pod", "workloads", "access"],
)


def deployed():
    team = Team().having(**DEPLOYED)
    team.editors.add(("patcher", "patch"))
    return team


async def forbidding(_):
    return refusal(403)


async def hanging(_):
    await asyncio.sleep(3600)


@NEEDING_A_LOOK_UP
@pytest.mark.parametrize("fault", [forbidding, hanging])
@on_fake_clock
async def test_a_look_up_that_fails_covers_nothing_and_is_soon_made_again(write, fault):
    team = deployed()
    team.intercept = fault
    assert not await asyncio.wait_for(team.covers(*write), 6)
    team.intercept = team.authorize
    await asyncio.sleep(CACHE_SECONDS)
    assert await team.covers(*write)


@NEEDING_A_LOOK_UP
@on_fake_clock
async def test_writes_that_ask_the_same_share_one_look_up_which_the_namespace_pays_for(write):
    alone, team = deployed(), deployed()
    await alone.covers(*write)
    assert all(await asyncio.gather(*(team.covers(*write) for _ in range(20))))
    assert len(team.requests) == len(alone.requests) == round(team.budgets.of("team").api_writes.used())


@NEEDING_A_LOOK_UP
@pytest.mark.parametrize("share", ["loop", "api_writes"])
@on_fake_clock
async def test_a_namespace_in_debt_gets_no_look_up(write, share):
    team = deployed()
    getattr(team.budgets.of("team"), share).charge(1000)
    assert not await team.covers(*write)
    assert team.requests == []


@on_fake_clock
async def test_an_answer_counts_only_for_its_own_question():
    team = deployed()
    assert await team.covers("pods", pod(labels=OWN), "patcher")
    assert not await team.covers("pods", pod(labels=OWN), "mallory")
    team.route = team.add_route("second", "backend", OWN)
    assert not await team.covers("pods", pod(labels=OWN), "patcher")


@on_fake_clock
async def test_an_ordinary_refusal_causes_no_look_up():
    team = Team()
    assert not await team.covers("pods", pod(labels=OTHER), "mallory")
    assert team.requests == []


def of_release(name):
    return {"metadata": {"name": "a", "annotations": {"meta.helm.sh/release-name": name}}}


def record_of(name):
    return named(f"sh.helm.release.v1.{name}.v2", {"name": name}) | {"type": "helm.sh/release.v1"}


@pytest.mark.parametrize(("target", "make"), [("configmaps", of_release), ("secrets", record_of)])
@pytest.mark.parametrize("operation", ["CREATE", "DELETE"])
@on_fake_clock
async def test_the_routes_own_helm_release_is_covered_for_whoever_may_change_the_route(
    target, make, operation
):
    team = deployed()
    assert not await team.covers(target, make(""), "patcher", operation=operation)
    team.route.release = "shop"
    assert await team.covers(target, make("shop"), "patcher", operation=operation)
    assert not await team.covers(target, make("other"), "patcher", operation=operation)
    assert not await team.covers(target, make("shop"), "mallory", operation=operation)
    team.route.self_recovery = False
    assert not await team.covers(target, make("shop"), "patcher", operation=operation)


@on_fake_clock
async def test_an_object_cannot_join_the_release_by_an_update_or_through_a_controller():
    team = deployed()
    team.route.release = "shop"
    team.editors.add((CONTROLLER, "patch"))
    own = of_release("shop")
    assert not await team.covers("configmaps", own, "patcher", operation="UPDATE", oldObject=named("a"))
    assert not await team.covers("pods", owned_by(own, "any"), "patcher")
    assert not await team.covers("pods", own)
