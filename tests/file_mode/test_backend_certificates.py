"""The certificates that operators issue in practice, and those that must not pass."""

import base64
import re

import pytest

from tests.support.certificates import identity
from tests.support.chains import TRUSTED, UNSUPPORTED, UNTRUSTED, namesakes
from tests.support.manifests import unique, webhook
from tests.support.site import failure_in
from tests.support.waiting import eventually

REFUSED = UNTRUSTED | UNSUPPORTED
SHAPES = TRUSTED | {name: shape for name, (shape, _) in REFUSED.items()}


@pytest.fixture(scope="module")
def teams(site):
    """One for each shape, all in one file, since each reload takes a moment."""
    made = {}
    for name, shape in SHAPES.items():
        namespace = unique("team")
        made[name] = site.team(namespace, shape(f"backend.{namespace}.svc"))
    routes = [team.route(validating=[webhook("/allow")]) for team in made.values()]
    site.write("shapes.yaml", [*routes, *(team.service() for team in made.values())])
    yield made
    site.proxy.assert_no_traceback()


@pytest.mark.parametrize("name", TRUSTED)
def test_a_backend_is_trusted_with(teams, name):
    response = teams[name].validate()
    assert response["allowed"], response


@pytest.mark.parametrize("name", REFUSED)
def test_a_backend_receives_nothing_with(teams, name):
    failure = failure_in(teams[name].validate())
    assert re.search(f"(is not trusted|TLS with .* failed): .*{REFUSED[name][1]}", failure)
    assert not teams[name].backend.calls


def present(backend, serving):
    backend.stop()
    backend.identity = serving
    backend.start()


def test_each_new_connection_is_verified_after_one_that_only_go_would_trust(team):
    genuine, forged = (namesakes(f"backend.{team.namespace}.svc") for _ in range(2))
    present(team.backend, genuine)
    assert team.serve(validating=[webhook("/allow")]).validate()["allowed"]
    present(team.backend, forged)
    assert "is not trusted" in failure_in(team.validate())
    present(team.backend, genuine)
    assert team.validate()["allowed"]
    assert len(team.backend.calls) == 2


def route_with_ca_from(team, kind, name="main", **fields):
    backend = {"caBundle": None, "caFrom": {"kind": kind, "name": "trust", **fields}}
    return team.route(name, backend, validating=[webhook("/allow")])


def holder(namespace, kind, field, ca, key="ca.crt"):
    is_text = (kind, field) in (("Secret", "stringData"), ("ConfigMap", "data"))
    value = (ca if is_text else base64.b64encode(ca)).decode()
    metadata = {"name": "trust", "namespace": namespace}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, field: {key: value}}


@pytest.mark.parametrize(
    ("kind", "field"),
    [("Secret", "data"), ("Secret", "stringData"), ("ConfigMap", "data"), ("ConfigMap", "binaryData")],
)
def test_ca_from_reads_the_files_and_follows_a_rotation(team, kind, field):
    def publish():
        team.apply(
            route_with_ca_from(team, kind), holder(team.namespace, kind, field, team.backend.identity.ca)
        )

    publish()
    assert team.validate()["allowed"]
    team.backend.stop()
    team.backend.identity = identity(f"backend.{team.namespace}.svc")
    team.backend.start()
    assert "not trusted" in failure_in(team.validate())
    publish()
    assert team.validate()["allowed"]


def test_a_replaced_ca_is_trusted_until_the_shortest_overlap_is_over_and_never_again(team):
    def publish(serving, *overlaps):
        routes = [route_with_ca_from(team, "Secret", f"r{each}", overlapSeconds=each) for each in overlaps]
        team.apply(*routes, holder(team.namespace, "Secret", "data", serving.ca))

    renewed = identity(f"backend.{team.namespace}.svc")
    publish(team.backend.identity, 600)
    publish(renewed, 600)
    assert team.validate()["allowed"]
    publish(renewed, 600, 2)
    eventually(lambda: not team.validate()["allowed"])  # On the connection that is open, too.
    publish(renewed, 600)
    assert "not trusted" in failure_in(team.validate())
    present(team.backend, renewed)
    assert team.validate()["allowed"]


def test_a_ca_from_that_does_not_resolve_fails_calls_with_the_cause(team):
    ca = team.backend.identity.ca
    for cause, found in {
        "does not exist": holder("another-namespace", "Secret", "data", ca),
        "has no key ca.crt": holder(team.namespace, "Secret", "data", ca, key="tls.crt"),
        "holds no PEM certificate": holder(team.namespace, "Secret", "data", b"text"),
    }.items():
        team.apply(route_with_ca_from(team, "Secret"), found)
        assert cause in failure_in(team.validate())
        assert cause in team.log("route is not ready")[-1]["cause"]
