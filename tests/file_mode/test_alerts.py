"""Which alerts a tenant's bad hour raises, and which it does not. tests/e2e/test_alerts.py has more."""

import pytest

from tests.support.manifests import namespace, webhook
from tests.support.replay import during, replaying
from tests.support.site import review

LENIENT = [webhook("/allow", failurePolicy="Ignore")]
CRD = "orders.shop.example"


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    with replaying(tmp_path_factory.mktemp("prometheus")) as replay:
        yield replay


def passing(site, minutes, write=lambda: None, every=1):
    """The scrapes of that many minutes. Each of `every` begins with `write`."""
    scrapes = []
    for _ in range(minutes // every):
        write()
        scrapes += [[site.proxy.scrape().text]] * every
    return scrapes


def test_one_unchecked_write_in_six_minutes_fires_without_a_gap(new_site, replay):
    site = new_site()
    team = site.team("shop").serve(validating=LENIENT)
    minutes = passing(site, 40)
    team.backend.stop()
    seen = replay(minutes + passing(site, 60, team.validate, every=6))
    assert seen.alerts() == {"BackendFailingOpen shop": during(50, 100)}
    assert seen.panel("Admitted unchecked", "shop") == {"": 10}


@pytest.mark.parametrize("quiet", [0, 40], ids=["before the first scrape", "as the first calls"])
def test_a_burst_of_unchecked_writes_is_counted_whole(new_site, replay, quiet):
    site = new_site()
    team = site.team("shop").serve(validating=LENIENT)
    site.team("other").serve(validating=LENIENT)
    team.backend.stop()
    minutes = passing(site, quiet)
    assert all(team.validate()["allowed"] for _ in range(50))
    seen = replay(minutes + passing(site, 40))
    assert seen.alerts() == {"BackendFailingOpen shop": during(quiet + 10, quiet + 30)}
    assert [seen.panel("Admitted unchecked", each) for each in ("shop", "other")] == [{"": 50}, {"": 0}]
    assert seen.choices("tenant") == seen.choices("namespace") == {"shop", "other"}


def test_one_failed_call_among_many_fires_nothing(new_site, replay):
    site = new_site()
    team = site.team("shop").serve(validating=[*LENIENT, webhook("/allow", name="strict.example.com")])
    minutes = passing(site, 30, team.validate)
    team.backend.stop()
    assert not team.validate()["allowed"]
    team.backend.start()
    assert replay(minutes + passing(site, 30, team.validate)).alerts() == {}


def test_dead_backends_raise_only_alerts_that_name_their_tenants(new_site, replay):
    site = new_site()
    busy, quiet, well = (site.team(name).serve(validating=[webhook("/allow")]) for name in ("a", "b", "c"))
    minutes = passing(site, 1)
    busy.backend.stop()
    quiet.backend.stop()
    for _ in range(5):
        quiet.validate()
        minutes += passing(site, 6, lambda: (busy.validate(), well.validate()))
    seen = replay(minutes)
    assert seen.alerts() == {"BackendFailing a": during(11, 31), "BackendFailing b": during(11, 31)}
    assert seen.panel("Failed calls", "a").keys() == {"a/main allow.example.com error"}
    assert seen.panel("Share of the proxy's own errors", "") == {"validating": 0}


def test_requests_that_are_no_reviews_raise_the_platforms_alert(new_site, replay):
    site = new_site()
    minutes = passing(site, 20, lambda: site.client.post("/validate", b"{}"))
    assert replay(minutes).alerts() == {"ReviewErrors": during(11, 20)}


def test_a_conversion_that_fails_names_its_converter_if_it_has_one(new_site, replay):
    site = new_site(f"--conversion={CRD}=home")
    order = {"apiVersion": "shop.example/v1", "kind": "Order", "metadata": {"namespace": "shop"}}
    request = {"uid": "1", "desiredAPIVersion": "shop.example/v2", "objects": [order]}
    body = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}
    minutes = passing(site, 15, lambda: site.ask("/convert", body))
    site.team("home").serve(conversion=[{"crd": CRD, "path": "/error"}])
    assert replay(minutes + passing(site, 15, lambda: site.ask("/convert", body))).alerts() == {
        "ConversionFailing": during(11, 16),
        "ConversionFailing home": during(26, 30),
        "BackendFailing home": during(26, 30),
    }


def test_throttled_writes_name_their_namespace_and_blame_no_backend(new_site, replay):
    site = new_site()
    team = site.team("shop").serve(validating=[webhook("/hang")])

    def write():
        assert site.ask("/validate?timeout=20ms", review(team.namespace))["status"]["code"] == 429

    assert replay(passing(site, 15, write)).alerts() == {"NamespaceThrottled shop": during(11, 15)}


def test_a_route_that_is_not_ready_fires_with_its_reason_unless_it_was_switched_off(new_site, replay):
    site = new_site()
    broken, bypassed = site.team("broken"), site.team("bypassed")
    site.team("suspended").serve(validating=LENIENT, suspend=True)
    bypassed.apply(
        bypassed.route(validating=LENIENT), namespace("bypassed", {"webhookproxy.dev/bypass": "true"})
    )
    minutes = []
    for service in [{"name": "missing"}, {"name": "backend", "port": 1}] * 3:  # Two reasons take turns.
        broken.apply(broken.route(backend={"service": service}, validating=LENIENT))
        minutes += passing(site, 4)
    broken.serve(validating=LENIENT)
    assert replay(minutes + passing(site, 12)).alerts() == {
        "RouteNotReady broken ServiceNotFound": during(10, 24),
        "RouteNotReady broken PortNotFound": during(14, 24),
        "NamespaceBypassed bypassed": during(30, 36),
    }
