"""Each case runs twice on one API server: registered natively in one namespace, and by a route in another."""

from contextlib import ExitStack
from string import ascii_lowercase

import pytest

from tests.e2e.differential import actions, answers, conditions, differences, matching, patches
from tests.e2e.differential.case import Case, Expect, mutator, validator
from tests.e2e.differential.observation import observe
from tests.support.backend import allow
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

# The first case also waits for all the others to be registered.
pytestmark = pytest.mark.timeout(600)


def each_case_of(*modules):
    cases = {f"{m.__name__.rpartition('.')[2]}: {case.name}": case for m in modules for case in m.CASES}
    assert len(cases) == sum(len(module.CASES) for module in modules), "two cases share a name"
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


@each_case_of(matching, answers, patches, conditions)
def test_a_route_gives_the_native_result(case, run, plane):
    native, routed = run(case)
    if case.before_1_34 and plane.minor_version() < 34:
        native.check(case.before_1_34)
    else:
        native.check(case.native)
        assert routed.comparable() == native.comparable(), routed.message
    routed.check(case.native)


@each_case_of(differences)
def test_a_documented_difference_is_as_documented(case, run):
    native, routed = run(case)
    native.check(case.native)
    routed.check(case.routed)
    assert case.native != case.routed


@pytest.fixture
def run(registered):
    proxy, tenants = registered

    def observe_one(tenant, case):
        with tenant.backend:
            return observe(tenant, case)

    yield lambda case: [observe_one(tenant, case) for tenant in tenants[id(case)]]
    proxy.assert_no_traceback()


@pytest.fixture(scope="module")
def plane(new_control_plane):
    plane = new_control_plane(audit=True)
    plane.install()
    plane.apply(actions.WIDGET_CRD)
    eventually(lambda: plane.api.get(f"/apis/{actions.GROUP}/v3/widgets").status == 200)
    return plane


@pytest.fixture(scope="module")
def registered(request, plane):
    """Registers all the selected cases at once, so that their waits overlap."""
    cases = [item.callspec.params["case"] for item in request.session.items if item.module is request.module]
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy.on_cluster(plane))
        tenants = {}
        for case in cases:
            native, routed = tenants[id(case)] = [stack.enter_context(Tenant(plane)) for _ in range(2)]
            _register_natively(native, _serve(native, case))
            routed.route(wait=False, **_serve(routed, case))
        for _, routed in tenants.values():
            routed.wait_for()
        _wait_for_native_registrations(stack.enter_context(Tenant(plane)))
        yield proxy, tenants


def _serve(tenant, case):
    """Teach the backend the case's behaviours. Returns the route's lists of webhooks."""
    tenant.backend.stop()  # Until the case runs: a thousand idle servers would be felt.
    tenant.backend.identity = case.certificate(f"backend.{tenant.namespace}.svc")
    lists = {"mutating": [], "validating": []}
    for letter, hook in zip(ascii_lowercase, case.hooks, strict=False):
        tenant.backend.behaviours[f"/{letter}"] = hook.behaviour
        lists[hook.type].append({"name": f"{letter}.example.com", "path": f"/{letter}", **hook.fields})
    return lists


def _register_natively(tenant, lists):
    for type_, hooks in lists.items():
        if hooks:
            configuration = {
                "metadata": {"name": tenant.namespace},
                "webhooks": list(map(tenant.native, hooks)),
            }
            path = f"/apis/admissionregistration.k8s.io/v1/{type_}webhookconfigurations"
            tenant.api.post(path, configuration).ok()


def _wait_for_native_registrations(tenant):
    """Configurations are loaded in the order that they were stored, so the last one speaks for all."""
    last = Case("last", [mutator(allow(warnings=["a"])), validator(allow(warnings=["b"]))], Expect(201, "ab"))
    _register_natively(tenant, _serve(tenant, last))
    with tenant.backend:
        eventually(lambda: tenant.create(actions.widget(), "?dryRun=All").warnings == ["a", "b"])
