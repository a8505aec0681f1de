import copy
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import definitions
from tests.support.backend import Reply
from tests.support.manifests import unique, webhook
from tests.support.site import failure_in
from tests.support.site import review as admission_review
from tests.support.waiting import eventually

CRD = "orders.shop.example"
FLAGS = [f"--conversion={CRD}=home,*", "--conversion=carts.shop.example=home,invited"]
VERSIONS = ["v1", "v1beta1"]


def order(namespace, kind="Order"):
    metadata = {"name": unique("order"), "namespace": namespace, "uid": str(uuid.uuid4())}
    return {"apiVersion": "shop.example/v1", "kind": kind, "metadata": metadata, "novel": [1.5, None]}


def review(*objects, version="v1"):
    request = {"uid": str(uuid.uuid4()), "desiredAPIVersion": "shop.example/v2", "objects": objects}
    return {"apiVersion": f"apiextensions.k8s.io/{version}", "kind": "ConversionReview", "request": request}


def converting(team, spoil=lambda response: None, crds=(CRD,), **fields):
    """Give the team a converter that signs its work, and then lets `spoil` change its response."""

    def convert(call):
        signature = {"apiVersion": call.request["desiredAPIVersion"], "by": team.namespace}
        objects = [copy.deepcopy(each) | signature for each in call.request["objects"]]
        response = {"result": {"status": "Success"}, "convertedObjects": objects}
        spoil(response)
        return response

    team.backend.calls.clear()
    team.backend.behaviours["/convert"] = convert
    return team.serve(conversion=[{"crd": crd, "path": "/convert", **fields} for crd in crds])


@pytest.fixture(scope="module")
def default_team(site):
    return site.team("home")


@pytest.fixture
def home(default_team):
    return converting(default_team, crds=[CRD, "carts.shop.example"])


def converters_of(site, *objects):
    response = site.ask("/convert", review(*objects))
    assert response["result"] == {"status": "Success"}
    assert [each["metadata"] for each in response["convertedObjects"]] == [
        each["metadata"] for each in objects
    ]
    return [each["by"] for each in response["convertedObjects"]]


def failure_of(site, *objects):
    response = site.ask("/convert", review(*objects))
    assert (response["result"]["status"], "convertedObjects" in response) == ("Failure", False)
    return response["result"]["message"]


@pytest.mark.parametrize("backend_version", VERSIONS)
def test_each_side_speaks_its_own_review_version(site, default_team, backend_version):
    converting(default_team, conversionReviewVersions=[backend_version])
    for version in VERSIONS:
        body = review(sent := order("anywhere"), version=version)
        assert site.client.post("/convert", body).ok() == {
            "apiVersion": body["apiVersion"],
            "kind": "ConversionReview",
            "response": {
                "uid": body["request"]["uid"],
                "result": {"status": "Success"},
                "convertedObjects": [sent | {"apiVersion": "shop.example/v2", "by": "home"}],
            },
        }
    seen = {call.review["apiVersion"] for call in default_team.backend.calls}
    assert seen == {f"apiextensions.k8s.io/{backend_version}"}


def test_a_mixed_review_comes_back_in_order_and_a_tenant_sees_only_its_own(site, home):
    a, b = (converting(site.team()) for _ in range(2))
    namespaces = [a.namespace, "plain", b.namespace, "home", a.namespace, "", b.namespace]
    converters = converters_of(site, *map(order, namespaces))
    assert converters == [a.namespace, "home", b.namespace, "home", a.namespace, "home", b.namespace]
    for team in (a, b):
        [call] = team.backend.calls
        assert [each["metadata"]["namespace"] for each in call.request["objects"]] == [team.namespace] * 2


def test_a_namespace_that_was_not_opted_in_receives_nothing(site, home, team):
    invited = converting(site.team("invited"), crds=["carts.shop.example"])
    converting(team, crds=["carts.shop.example"])
    assert converters_of(site, order("invited", "Cart"), order(team.namespace, "Cart")) == ["invited", "home"]
    assert (len(invited.backend.calls), len(team.backend.calls)) == (1, 0)


def test_a_crd_that_was_not_opted_in_fails_by_name(site, team):
    converting(team, crds=["boxes.shop.example"])
    message = failure_of(site, order(team.namespace, "Box"))
    assert "boxes.shop.example" in message and "--conversion" in message
    assert not team.backend.calls


def first(response):
    return response["convertedObjects"][0]


SPOILED = {
    "1 objects for 2": lambda response: response["convertedObjects"].pop(),
    "out of order": lambda response: response["convertedObjects"].reverse(),
    "desired apiVersion": lambda response: first(response).update(apiVersion="shop.example/v1"),
    "another kind": lambda response: first(response).update(kind="Cart"),
    "metadata.name,": lambda response: first(response)["metadata"].update(name="other"),
    "metadata.namespace": lambda response: first(response)["metadata"].update(namespace="other"),
    "metadata.uid": lambda response: first(response)["metadata"].update(uid="other"),
    "invalid labels": lambda response: first(response)["metadata"].update(labels={"a b": "c"}),
    "response.uid": lambda response: response.update(uid="other"),
    "no such field": lambda response: response.update(
        result={"status": "Failure", "message": "no such field"}
    ),
}


@pytest.mark.parametrize("cause", SPOILED)
def test_a_wrong_answer_never_gets_through(site, default_team, team, cause):
    converting(team, SPOILED[cause])
    converting(default_team)
    assert converters_of(site, order(team.namespace), order(team.namespace)) == ["home", "home"]
    assert len(team.log("call failed")) == 1

    converting(default_team, SPOILED[cause])
    message = failure_of(site, order("plain"), order("plain"))
    assert CRD in message and cause in message


@pytest.mark.parametrize("path", ["/hang", "/error", "/hang-up"])
def test_a_failing_converter_is_replaced_by_the_default_and_then_skipped(site, home, team, path):
    team.serve(conversion=[{"crd": CRD, "path": path}])
    for _ in range(3):
        assert converters_of(site, order(team.namespace)) == ["home"]
    assert len(team.log("call failed")) == 1


def dropping_the_novelty(response):
    for each in response["convertedObjects"]:
        each.pop("novel", None)


def test_a_converter_that_is_skipped_is_still_asked_for_what_the_default_would_lose(site, default_team, team):
    converting(default_team, dropping_the_novelty)
    converting(team, SPOILED["no such field"])
    message = failure_of(site, order(team.namespace))
    assert all(part in message for part in (f"{team.namespace}/main", "no such field", "would lose novel"))

    converting(team)
    plain = {key: value for key, value in order(team.namespace).items() if key != "novel"}
    assert converters_of(site, plain) + converters_of(site, order(team.namespace)) == ["home", team.namespace]


def test_the_default_may_lose_a_field_only_of_a_namespace_that_is_not_opted_in(site, default_team):
    converting(default_team, dropping_the_novelty, crds=[CRD, "carts.shop.example"])
    assert "would lose novel" in failure_of(site, order("opted-in-by-the-wildcard"))
    assert converters_of(site, order("home"), order(""), order("uninvited", "Cart")) == ["home"] * 3


def test_a_slow_converter_does_not_wait_for_a_default_that_hangs(site, home, team):
    home.backend.behaviours["/convert"] = home.backend.behaviours["/hang"]
    converting(team, lambda response: eventually(lambda: home.backend.calls))
    assert converters_of(site, order(team.namespace)) == [team.namespace]


def test_each_object_goes_back_to_its_own_version(site, home, team):
    team.serve(conversion=[{"crd": CRD, "path": "/error"}])
    newer = order(team.namespace) | {"apiVersion": "shop.example/v3"}
    assert converters_of(site, order(team.namespace), newer) == ["home", "home"]
    assert [call.request["desiredAPIVersion"][-2:] for call in home.backend.calls] == ["v2", "v1", "v3"]


def test_one_failed_part_fails_the_whole_review(site, home, team):
    converting(team)
    home.backend.behaviours["/convert"] = lambda call: Reply(status=503)
    message = failure_of(site, order(team.namespace), order("plain"))
    assert all(part in message for part in (CRD, "home/main", "503"))


def test_without_a_default_converter_the_review_fails_by_name(site, default_team):
    default_team.apply()
    assert f"{CRD}: no WebhookRoute in namespace home" in failure_of(site, order("plain"))


def test_only_the_default_keeps_converting_in_a_terminating_namespace(site, home, team):
    for each in (home, converting(team)):
        metadata = {"name": each.namespace, "deletionTimestamp": "2026-01-02T03:04:05Z"}
        route = each.route(conversion=[{"crd": CRD, "path": "/convert"}])
        each.apply(route, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    assert converters_of(site, order(team.namespace)) == ["home"]


def test_hung_webhooks_beside_the_default_converter_do_not_starve_it(new_site):
    site = new_site(f"--conversion={CRD}=home", "--max-calls=1")
    home = converting(site.team("home"))
    home.serve(
        conversion=[{"crd": CRD, "path": "/convert"}], validating=[webhook("/hang", timeoutSeconds=30)]
    )
    with ThreadPoolExecutor() as pool:
        pool.submit(home.validate)
        eventually(lambda: home.backend.calls)
        assert "--max-calls" in failure_in(site.ask("/validate?timeout=1s", admission_review("home")), 429)
        assert converters_of(site, order("plain")) == ["home"]
        home.backend.released.set()


def test_a_crd_in_the_files_gives_a_kind_its_irregular_plural(new_site):
    site = new_site("--conversion=mice.shop.example=home")
    converting(site.team("home"), crds=["mice.shop.example"])
    names, versions = {"plural": "mice", "kind": "Mouse"}, [{"name": "v1"}, {"name": "v2"}]
    spec = {"group": "shop.example", "names": names, "scope": "Namespaced", "versions": versions}
    site.write(
        "crd.yaml",
        [{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}],
    )
    assert converters_of(site, order("plain", "Mouse")) == ["home"]


def test_a_crd_in_the_files_tells_what_the_defaults_result_would_be_pruned_of(site, home, team):
    team.serve(conversion=[{"crd": CRD, "path": "/error"}])
    names, versions = {"plural": "orders", "kind": "Order"}, [*map(definitions.version, ("v1", "v2"))]
    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    spec = {"group": "shop.example", "names": names, "versions": versions}
    site.write("crd.yaml", [definition | {"metadata": {"name": CRD}, "spec": spec}])
    assert "would lose novel" in failure_of(site, order(team.namespace))
    site.remove("crd.yaml")
