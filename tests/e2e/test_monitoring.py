"""The alerts and the dashboard, against a real Prometheus."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from proxy.telemetry.metrics import Metrics
from tests.support.manifests import webhook
from tests.support.prometheus import RULES, scraping, service_monitor_job
from tests.support.tenant import Tenant
from tests.support.tools import ROOT
from tests.support.waiting import eventually

ALERTS = {
    rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
}
DASHBOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())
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
        alerts = {name: each["labels"].get("namespace") for name, each in prometheus.active_alerts().items()}
        assert alerts == dict.fromkeys(
            ["WebhookProxyBackendFailing", "WebhookProxyBackendFailingOpen"], prometheus.tenant
        )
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


def bad_day(metrics):
    """The proxy's own registry, in states that would take a real replica minutes or months to reach."""
    metrics.count_review("conversion", "error", 30)
    metrics.certificate_expiry.set(time.time() + 86400)
    metrics.registration_lag.set(600)
    metrics.source_max_age.set(70)
    metrics.source_synced.labels("services").set(time.time() - 600)
    metrics.show_bypassed(["team-a"])
    metrics.registration_amended.labels("validating").set(1)
    metrics.conversion_contested.labels("orders.shop.example", "cainjector").set(1)
    for outcome, reason in (("failed", "Unreachable"), ("unknown", "Forbidden"), ("passed", "Reached")):
        metrics.canary_result.labels(outcome, reason).set(1)
        metrics.canary_probes.labels(outcome).inc()
    # A rate over five minutes, from the few seconds that the test lasts.
    busy = f"webhook_proxy_process_cpu_seconds_total {1000 * time.monotonic()}".encode()
    return re.sub(
        rb"(?m)^webhook_proxy_process_cpu_seconds_total .*", busy, "".join(metrics.whole_view()).encode()
    )


SYNCED, MAX_AGE = 'source_synced_timestamp_seconds{source="%s"}', "source_max_age_seconds"
PASSED, FAILED = (f'canary_probes_total{{outcome="{each}"}}' for each in ("passed", "failed"))
BREAKER, CALLS = 'backend_breaker_open{webhook="a"}', 'backend_calls_total{webhook="a",outcome="error"}'


def thresholds(now):
    """An alert, the series at one moment, and whether its condition holds. `now` also serves as a counter."""
    return [
        ("SourceStale", {SYNCED % "services": now - 80, MAX_AGE: 70}, True),
        ("SourceStale", {SYNCED % "services": now - 35, MAX_AGE: 70}, False),
        ("SourceStale", {SYNCED % "services": now - 35, MAX_AGE: 15}, True),
        ("SourceStale", {SYNCED % "services": now - 150, MAX_AGE: 310}, False),
        ("SourceStale", {SYNCED % "files": now - 86400, MAX_AGE: 0}, False),
        ("CanaryIntermittent", {FAILED: now, PASSED: 4 * now}, True),
        ("CanaryIntermittent", {FAILED: now, PASSED: 20 * now}, False),
        ("CanaryIntermittent", {FAILED: now, PASSED: 5}, False),
        ("BackendBreakerOpen", {BREAKER: 1, CALLS: now}, True),
        ("BackendBreakerOpen", {BREAKER: 1, CALLS: 5}, False),
        ("BackendBreakerOpen", {BREAKER: 0, CALLS: now}, False),
    ]


class BadDay(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.series.count("validating", "strict", "error", 10, breaker_open=True)
        self.server.series.count("validating", "lenient", "failed_open", 10)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bad_day(self.server.metrics))
        for number, (_, series, _) in enumerate(thresholds(time.time())):
            for name, value in series.items():
                self.wfile.write(f"case{number}_{name} {value}\n".encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A Prometheus, and the BadDay that it scrapes."""
    with HTTPServer(("127.0.0.1", 0), BadDay) as server:
        server.metrics = Metrics()
        server.series = server.metrics.for_route("team-a", "orders")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with scraping(tmp_path_factory.mktemp("prometheus"), *server.server_address) as prometheus:
                yield prometheus, server
        finally:
            server.shutdown()


def test_conditions_hold_only_past_their_thresholds(troubled):
    prometheus, _ = troubled
    for number, (alert, series, holds) in enumerate(thresholds(0)):
        condition = ALERTS[f"WebhookProxy{alert}"]["expr"].replace("webhook_proxy_", f"case{number}_")
        assert bool(prometheus.query(condition)) == holds, (alert, series)


def test_every_alert_can_fire_and_says_why(troubled):
    prometheus, server = troubled
    seen = {}

    def has_seen(names):
        seen.update(prometheus.active_alerts())
        return seen.keys() >= names

    eventually(lambda: has_seen({"WebhookProxyNoLeader"}))
    server.metrics.leader.set(1)
    eventually(lambda: has_seen(ALERTS.keys() - {"WebhookProxyDown"}))
    eventually(lambda: "WebhookProxyDown" not in prometheus.active_alerts())
    seen.pop("WebhookProxyDown", None)  # It was pending before the first scrape.
    server.shutdown()
    server.server_close()
    eventually(lambda: has_seen(ALERTS.keys()))

    for alert in seen.values():
        assert not re.search(r"<no value>|error expanding|\{\{|  ", alert["annotations"]["description"])


def test_every_alert_links_to_its_own_section_of_the_runbook():
    sections = re.findall(r"^### (\w+)\n\n\w", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert sorted(sections) == sorted(ALERTS)
    links = {name: rule["annotations"].get("runbook_url") for name, rule in ALERTS.items()}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in sections}
