"""Each alert's condition and text, in a real Prometheus that scrapes a bad day."""

import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from proxy.telemetry.metrics import Metrics
from tests.support.prometheus import ALERTS, bad_day, scraping
from tests.support.tools import ROOT
from tests.support.waiting import eventually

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
        self.server.series.count("validating", "strict", "throttled", None, breaker_open=True)
        self.server.series.count("conversion", "orders.shop.example", "error", 10)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(bad_day(self.server.metrics))
        self.wfile.write(b'webhook_proxy_ready{instance="the other replica"} 1\n')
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
