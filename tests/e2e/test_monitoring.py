"""The alerts and the dashboard, against a real Prometheus."""

import json
import re
import shlex
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from proxy.telemetry.metrics import Metrics
from tests.support.chart import render
from tests.support.manifests import webhook
from tests.support.manual import FENCE
from tests.support.prometheus import ALERTS, DASHBOARD, bad_day, scraping, service_monitor_job
from tests.support.tenant import Tenant
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually

PANELS = [
    re.sub(r"\$__(rate_interval|range)", "5m", target["expr"]).replace("$namespace", ".*")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
]
MANUAL = (ROOT / "docs/operating/monitoring.md").read_text()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, cluster, shared_proxy):
    """Has scraped the real proxy while a tenant's webhooks ended in each way that the dashboard shows."""
    with Tenant(cluster) as tenant:
        hooks = [
            webhook("/deny"),
            webhook("/error"),
            webhook("/garbage", failurePolicy="Ignore"),
            webhook("/deny", name="trial", enforcement="Warn"),
        ]
        tenant.route(validating=hooks)
        tenant.create()
        directory = tmp_path_factory.mktemp("prometheus")
        with scraping(
            directory, shared_proxy.host, shared_proxy.secure_metrics_port, service_monitor_job(cluster)
        ) as client:
            tenant.create()
            client.wait_for_scrapes()
            client.tenant = tenant.namespace
            yield client


def test_prometheus_loads_and_evaluates_every_alert(prometheus):
    def health():
        return {r["name"]: r["health"] for group in prometheus.api("rules")["groups"] for r in group["rules"]}

    eventually(lambda: health() == dict.fromkeys(ALERTS, "ok"))


def test_every_query_names_only_metrics_that_the_proxy_exports(prometheus):
    queries = [*PANELS, *(rule["expr"] for rule in ALERTS.values()), json.dumps(DASHBOARD["templating"])]
    named = [set(re.findall(r"webhook_proxy_\w+", query)) for query in queries]
    assert all(named)
    exported = prometheus.api("metadata").keys() | set(prometheus.api("label/__name__/values"))
    assert set().union(*named) <= exported


def test_every_panel_has_data(prometheus):
    assert [
        query for query in PANELS if not prometheus.query(query.replace("$tenant", prometheus.tenant))
    ] == []


def test_the_tenants_row_shows_no_other_namespace(prometheus):
    queries = [query.replace("$tenant", "another") for query in PANELS if "$tenant" in query]
    assert queries
    assert {each["value"][1] for query in queries for each in prometheus.query(query)} <= {"0"}


def test_a_failing_backend_raises_alerts_for_its_tenant_and_none_about_the_health_of_the_proxy(prometheus):
    def raised():
        alerts = [each["labels"] for each in prometheus.api("alerts")["alerts"]]

        def about(namespace):
            return {each["alertname"] for each in alerts if each.get("namespace") == namespace}

        assert about(None) == about("webhook-proxy") == set()
        # Whether the backend counts as unhealthy depends on how close together the calls were.
        assert about(prometheus.tenant) - {"WebhookProxyBackendUnhealthy"} == {
            "WebhookProxyBackendFailing",
            "WebhookProxyBackendFailingOpen",
        }
        return True

    eventually(raised)


def test_the_manual_lists_every_metric_with_its_labels(prometheus, shared_proxy):
    documented = {
        f"webhook_proxy_{name}": (type_, set(re.findall(r"`(\w+)`", labels)))
        for name, type_, labels in re.findall(
            r"^\| `(\w+)` \| (counter|gauge|histogram) \|(.*?)\|", MANUAL, re.M
        )
    }
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)", shared_proxy.scrape().text, re.M))
    rare = text_string_to_metric_families(bad_day(Metrics()).decode())  # Some have no series on a good one.
    samples = [*shared_proxy.samples(), *(sample for family in rare for sample in family.samples)]
    labels = {sample.name.removesuffix("_count"): set(sample.labels) for sample in samples}
    assert documented == {name: (type_, labels[name]) for name, type_ in types.items()}


def test_the_recipe_gives_a_tenants_prometheus_its_own_series_and_their_alerts(
    cluster, prometheus, shared_proxy, tmp_path
):
    """There is no cluster DNS here, so the name is compared with the chart's, and the address filled in."""
    namespace, page = prometheus.tenant, (ROOT / "docs/tenants/troubleshooting.md").read_text()
    section = page.partition("## Your own metrics")[2].replace("team-a", namespace)
    commands, config = (fence[3] for fence in list(FENCE.finditer(section))[:2])
    cluster.kubectl("-n", namespace, "create", "serviceaccount", "prometheus")
    cluster.kubectl("-n", namespace, "create", "rolebinding", "alice", "--clusterrole=admin", "--user=alice")
    alice = cluster.kubeconfig(user="alice")
    for command in commands.splitlines():
        eventually(lambda words=command: cluster.run(*shlex.split(words), kubeconfig=alice))

    (job,) = yaml.safe_load(config)["scrape_configs"]
    service = render({})["Service/webhook-proxy-replicas"]
    name = f"_{service['spec']['ports'][0]['name']}._tcp.{service['metadata']['name']}.webhook-proxy.svc"
    assert job.pop("dns_sd_configs") == [{"names": [name]}]
    print_ca = next(fence[3] for fence in FENCE.finditer(MANUAL) if "caBundle" in fence[3])
    print_ca = print_ca.replace("kubectl", f"{tool('kubectl')} --kubeconfig={cluster.admin_kubeconfig}")
    (tmp_path / "ca.crt").write_bytes(subprocess.check_output(print_ca, shell=True))
    (tmp_path / "token").write_text(cluster.token(namespace, "prometheus"))
    job["tls_config"]["ca_file"], job["authorization"]["credentials_file"] = "ca.crt", "token"

    with scraping(tmp_path, shared_proxy.host, shared_proxy.secure_metrics_port, job, labels={}) as own:
        series = own.query('{__name__=~"webhook_proxy_.*"}')
        assert {each["metric"].get("namespace") for each in series} == {namespace}
        cluster.api.post(f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": "refused"}})
        eventually(lambda: "WebhookProxyBackendFailing" in own.active_alerts())
