"""The two metrics ports on a cluster: who reads what, and what a scraper can cost."""

import gzip
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.server import scrapers
from tests.support.manifests import unique, webhook
from tests.support.proxy import Proxy, samples_in
from tests.support.tenant import Tenant


def account(tenant, *rule):
    """The token of a new ServiceAccount, with a Role in its namespace if given a rule's flags."""
    name, create = unique("scraper"), ("--namespace", tenant.namespace, "create")
    tenant.api.post(tenant.path("serviceaccounts"), {"metadata": {"name": name}}).ok()
    if rule:
        tenant.plane.kubectl(*create, "role", name, *rule)
        subject = f"--serviceaccount={tenant.namespace}:{name}"
        tenant.plane.kubectl(*create, "rolebinding", name, f"--role={name}", subject)
    return tenant.plane.token(tenant.namespace, name)


def namespaces_in(answer):
    return {sample.labels.get("namespace") for sample in samples_in(answer)}


def token_reviews(plane):
    series = r'^apiserver_request_total\{.*resource="tokenreviews".* (\d+)$'
    return sum(map(int, re.findall(series, plane.api.get("/metrics").text, re.M)))


@pytest.fixture(scope="module")
def tenants(cluster, shared_proxy):
    """Two that have had a call. Each has a `token` that may list its routes."""
    with Tenant(cluster) as first, Tenant(cluster) as second:
        for each in (first, second):
            each.token = account(each, "--verb=list", "--resource=webhookroutes")
            each.route(validating=[webhook("/allow")])
            each.create().ok()
        yield first, second


def test_the_open_port_has_every_series_but_those_that_name_a_tenant(tenants, proxy):
    public, whole = proxy.health.get(f"/metrics?namespace={tenants[0].namespace}"), proxy.scrape()
    assert namespaces_in(public) == {None}
    assert namespaces_in(whole) >= {each.namespace for each in tenants}
    unnamed = {each.name for each in samples_in(whole) if "namespace" not in each.labels}
    assert unnamed - {each.name for each in samples_in(proxy.health.get("/metrics"))} == set()


def test_a_tenant_reads_its_own_series_and_no_others(tenants, proxy):
    own, other = tenants
    assert namespaces_in(proxy.scrape(f"?namespace={own.namespace}", own.token)) == {own.namespace}
    for query in ("", f"?namespace={other.namespace}", "?namespace=absent"):
        assert proxy.scrape(query, own.token).status == 403
    for query in ("?namespace=", "?namespace=*", f"?namespace={own.namespace}&namespace={other.namespace}"):
        assert proxy.scrape(query, own.token).status == 400


@pytest.mark.parametrize("rule", [(), ("--verb=get,watch", "--resource=webhookroutes")])
def test_an_account_that_may_not_list_the_routes_is_forbidden(tenants, proxy, rule):
    own = tenants[0]
    answer = proxy.scrape(f"?namespace={own.namespace}", account(own, *rule))
    assert (answer.status, answer.text) == (
        403,
        f"this token may not list webhookroutes in {own.namespace}\n",
    )


def test_the_right_to_the_url_also_gives_one_namespace(cluster, tenants, proxy):
    own, other = tenants
    cluster.api.post(own.path("serviceaccounts"), {"metadata": {"name": "central"}}).ok()
    binding = ("--clusterrole=webhook-proxy-metrics", f"--serviceaccount={own.namespace}:central")
    cluster.kubectl("create", "clusterrolebinding", own.namespace, *binding)
    token = cluster.token(own.namespace, "central")
    assert namespaces_in(proxy.scrape("", token)) >= {None, own.namespace, other.namespace}
    assert namespaces_in(proxy.scrape(f"?namespace={other.namespace}", token)) == {other.namespace}


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer made-up", "Basic YTpi", "Bearer caf\xe9"])
def test_without_a_valid_token_it_is_401(proxy, header):
    answer = proxy.scrape(headers={"Authorization": header})
    assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_gzip_is_honoured(tenants, proxy):
    query = f"?namespace={tenants[0].namespace}"
    plain = proxy.scrape(query).body
    for accepted in ("gzip", "br, GZIP;q=0.5", "deflate,gzip,br"):
        answer = proxy.scrape(query, headers={"Accept-Encoding": accepted})
        assert (answer.headers["Content-Encoding"], gzip.decompress(answer.body)) == ("gzip", plain)
    for accepted in ("identity", "gzip;q=0", "gzip;q=0.0, br"):
        assert proxy.scrape(query, headers={"Accept-Encoding": accepted}).body == plain
    public = proxy.health.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
    assert b"webhook_proxy_reviews_total" in gzip.decompress(public.body)


def test_a_flood_of_bad_tokens_is_bounded_and_a_known_scraper_is_still_served(cluster, tenants, proxy):
    own = tenants[0]
    query = f"?namespace={own.namespace}"
    assert proxy.scrape(query, own.token).status == 200
    before, count = token_reviews(cluster), 2 * scrapers.UNKNOWN_AT_ONCE
    with ThreadPoolExecutor(count) as pool:
        flood = pool.map(lambda number: proxy.scrape(token=f"made-up-{number}").status, range(count))
        assert [proxy.scrape(query, own.token).status for _ in range(10)] == [200] * 10
        statuses = list(flood)
    assert set(statuses) == {401, 429}
    assert token_reviews(cluster) - before <= statuses.count(401) + 1  # The known one's grant may have aged.
    assert "made-up" not in proxy.output


def test_the_default_port_is_shared_as_the_review_port_is_and_gives_way_if_taken(plane):
    default = {"environment": {"WEBHOOK_PROXY_SECURE_METRICS_PORT": ""}}
    with Proxy.on_cluster(plane, **default) as first, Proxy.on_cluster(plane, **default) as second:
        assert first.secure_metrics_port == second.secure_metrics_port == 8443
    with socket.create_server((first.host, 8443)), Proxy.on_cluster(plane, **default) as third:
        assert third.secure_metrics_port != 8443
        assert third.scrape().status == 200
