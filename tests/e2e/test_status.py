"""What a tenant can see without the proxy's log: conditions and Events."""

import base64
import shlex

import pytest

from tests.support.certificates import identity
from tests.support.definitions import define_orders, order, version
from tests.support.installation import conditions_of, entries_for, wait_for_reason
from tests.support.manifests import BACKEND_PORT, config_map, rule, service, unique, webhook
from tests.support.waiting import eventually


def test_a_working_route_has_three_true_conditions(tenant):
    route = tenant.route(validating=[webhook("/allow")])
    assert route["status"]["observedGeneration"] == 1
    states = {type_: each["status"] for type_, each in conditions_of(route).items()}
    states.pop("BackendHealthy", None)  # It comes in its own time.
    assert states == {"Accepted": "True", "ResolvedRefs": "True", "Ready": "True"}


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        (None, "ServiceNotFound", "does not exist; create it"),
        ({"ports": [{"port": 80}]}, "PortNotFound", f"no TCP port {BACKEND_PORT}; set"),
        ({"clusterIP": "None"}, "ServiceUnsupported", "is headless; use"),
        ({"type": "ExternalName", "externalName": "localhost"}, "ServiceUnsupported", "ExternalName; use"),
    ],
)
def test_an_unusable_service_is_named_and_fails_closed(tenant, spec, reason, words):
    if spec:
        tenant.create(service(tenant.namespace, "other", **spec)).ok()
    backend = {"service": {"name": "other", "port": BACKEND_PORT}}
    tenant.route(validating=[webhook("/allow")], backend=backend, wait=False)
    conditions = wait_for_reason(tenant, "Ready", reason)
    assert conditions["ResolvedRefs"]["status"] == conditions["Ready"]["status"] == "False"
    assert words in conditions["Ready"]["message"]
    refused = eventually(lambda: (answer := tenant.create()).status == 500 and answer)
    assert words in refused.message


def test_status_follows_a_service_that_goes_and_comes_back(tenant):
    accepted = conditions_of(tenant.route(validating=[webhook("/allow")]))["Accepted"]
    tenant.api.delete(tenant.path("services/backend")).ok()
    wait_for_reason(tenant, "Ready", "ServiceNotFound")
    tenant.create(service(tenant.namespace, clusterIP=tenant.backend.host)).ok()
    assert conditions_of(tenant.wait_for())["Accepted"] == accepted
    assert tenant.create().status == 201


@pytest.mark.parametrize(
    ("resource", "reason"),
    [("nodes", "ClusterScopedResource"), ("configmap", "UnknownResource"), ("pods/nope", "UnknownResource")],
)
def test_a_resource_that_matches_nothing_is_named_and_the_rest_is_enforced(tenant, resource, reason):
    route = tenant.route(validating=[webhook("/deny", rule(f"configmaps {resource}"))])
    condition = conditions_of(route)["ResolvedRefs"]
    assert (condition["status"], condition["reason"]) == ("False", reason)
    assert "spec.validating[0].rules[0]" in condition["message"]
    assert resource in condition["message"]
    assert tenant.create().status == 403


@pytest.mark.parametrize("named", [None, "*"])
def test_a_route_may_come_before_its_crd(tenant, named):
    group = f"{unique('shop')}.example"
    tenant.route(validating=[webhook("/deny", rule("orders", groups=named or group))])
    registered = entries_for(tenant)
    define_orders(tenant.api, group, version("v1"), version("v2"))
    assert [tenant.create(order(f"{group}/{each}", "first")).status for each in ("v2", "v1")] == [403, 403]
    assert entries_for(tenant) == registered  # Or a write could have come before its entry.
    tenant.wait_for(condition="ResolvedRefs")


def holder(kind, ca):
    text = base64.b64encode(ca).decode() if kind == "Secret" else ca.decode()
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "ca"}, "data": {"ca.crt": text}}


def route_with_ca_from(tenant, kind):
    """Does what the condition's message says, word for word."""
    backend = {"caBundle": None, "caFrom": {"kind": kind, "name": "ca"}}
    tenant.route(validating=[webhook("/allow", rule("services"))], backend=backend, wait=False)
    message = wait_for_reason(tenant, "Ready", "CAForbidden")["Ready"]["message"]
    for command in message.partition("Role: ")[2].split(" && "):
        tenant.plane.run(*shlex.split(command))


@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
def test_the_messages_lead_from_an_unreadable_ca_to_a_ready_route(tenant, kind):
    route_with_ca_from(tenant, kind)
    wait_for_reason(tenant, "Ready", "CANotFound")
    tenant.create(holder(kind, tenant.backend.identity.ca)).ok()
    tenant.wait_for()
    assert tenant.create(service(tenant.namespace, "new")).status == 201
    assert len(tenant.backend.calls) == 1


def test_ca_from_follows_a_rotation_with_an_overlap_and_keeps_the_last_good_ca(tenant):
    def write():
        return tenant.create(service(tenant.namespace, unique("s")), "?dryRun=All").status

    def restart_backend(serving):
        tenant.backend.stop()
        tenant.backend.identity = serving
        tenant.backend.start()

    tenant.create(holder("Secret", tenant.backend.identity.ca)).ok()
    route_with_ca_from(tenant, "Secret")
    tenant.wait_for()
    old, new = tenant.backend.identity, identity(f"backend.{tenant.namespace}.svc")
    tenant.api.put(tenant.path("secrets/ca"), holder("Secret", new.ca)).ok()
    restart_backend(new)
    assert write() == 201  # Before the next poll.

    restart_backend(old)  # As a Pod that is yet to load the new certificate.
    assert [write() for _ in range(20)] == [201] * 20
    ended = {"spec": {"backend": {"caFrom": {"overlapSeconds": 0}}}}
    tenant.api.patch(f"{tenant.routes}/route", ended).ok()
    tenant.wait_for()
    assert write() == 500

    tenant.api.put(tenant.path("secrets/ca"), holder("Secret", b"half a file")).ok()
    assert write() == 500
    wait_for_reason(tenant, "ResolvedRefs", "CAInvalid")
    restart_backend(new)
    assert write() == 201


def test_failed_calls_become_one_event_that_quotes_no_object(cluster, tenant):
    tenant.route(validating=[webhook("/error", failurePolicy="Ignore")])
    for _ in range(20):
        tenant.create(config_map(data={"password": "hunter2"})).ok()
    (event,) = eventually(lambda: tenant.events("CallFailed"))
    assert (event["type"], event["reason"]) == ("Warning", "CallFailed")
    assert (
        event["message"]
        == 'validating webhook "error.example.com": the backend answered with HTTP status 500'
    )
    assert event["message"] in cluster.kubectl("describe", "whr/route", "-n", tenant.namespace).stdout


def test_a_status_that_somebody_overwrote_is_put_right(tenant):
    tenant.route(validating=[webhook("/allow")])
    tenant.api.patch(f"{tenant.routes}/route/status", {"status": {"conditions": []}}).ok()
    assert conditions_of(tenant.wait_for())["Ready"]["reason"] == "Ready"
