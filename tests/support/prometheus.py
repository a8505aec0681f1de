"""A real Prometheus, with the shipped alerts."""

import base64
import json
import re
import socket
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from proxy.model.stored import Condition, RouteStatus
from tests.support.chart import render
from tests.support.client import Client
from tests.support.installation import SECRETS
from tests.support.process import Process
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually

RULES = ROOT / "deploy/alerts.yaml"
ALERTS = {
    rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
}
DASHBOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())
# The target has the proxy's namespace, and with `honor_labels` a series' own label wins.
_AS_A_SERVICE_MONITOR = {"namespace": "webhook-proxy"}


class Prometheus(Client):
    def api(self, path, **parameters):
        return self.get(f"/api/v1/{path}?{urlencode(parameters)}").ok()["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def active_alerts(self):
        return {alert["labels"]["alertname"]: alert for alert in self.api("alerts")["alerts"]}

    def wait_for_scrapes(self):
        """Until there are two more, which is enough for a rate."""

        def scrapes():
            return sum(float(each["value"][1]) for each in self.query("sum_over_time(up[1h])"))

        before = scrapes()
        eventually(lambda: scrapes() >= before + 2)


def service_monitor_job(plane):
    """Applies what the chart adds for its ServiceMonitor. Returns the job that the Operator would make."""
    objects = render({"serviceMonitor": {"enabled": True}})
    plane.apply(*(each for name, each in objects.items() if name.endswith("/webhook-proxy-metrics")))
    (endpoint,) = objects["ServiceMonitor/webhook-proxy"]["spec"]["endpoints"]

    def read(name, key):
        encoded = eventually(lambda: plane.api.get(f"{SECRETS}/{name}").ok().get("data", {}).get(key))
        return base64.b64decode(encoded).decode()

    with plane.controller_manager("serviceaccount-token"):
        token = read(**endpoint["authorization"]["credentials"])
    tls = endpoint["tlsConfig"]
    (ca := plane.new_path("ca.crt")).write_text(read(**tls["ca"]["secret"]))
    return {
        "scheme": endpoint["scheme"],
        "honor_labels": endpoint["honorLabels"],
        "metric_relabel_configs": metric_relabelings(endpoint),
        "authorization": {"credentials": token},
        "tls_config": {"ca_file": str(ca), "server_name": tls["serverName"]},
    }


def metric_relabelings(endpoint):
    """Those of a ServiceMonitor's endpoint, in Prometheus' own spelling."""
    return [
        {re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", key): value for key, value in each.items()}
        for each in endpoint["metricRelabelings"]
    ]


@contextmanager
def scraping(directory, host, port, job=None, labels=_AS_A_SERVICE_MONITOR):
    target = {"targets": [f"{host}:{port}"], "labels": labels}
    job = {"job_name": "any", "static_configs": [target], **(job or {"honor_labels": True})}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [job],
    }
    with running(directory, config) as client:
        client.wait_for_scrapes()
        yield client


@contextmanager
def running(directory, config, *flags):
    (directory / "prometheus.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        own_port = probe.getsockname()[1]
    command = [
        tool("prometheus"),
        f"--config.file={directory / 'prometheus.yaml'}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address=127.0.0.1:{own_port}",
        *flags,
    ]
    with (
        Process(command, directory / "prometheus.log") as process,
        Prometheus("127.0.0.1", own_port) as client,
    ):
        process.wait_until(lambda: client.get("/-/ready").status == 200)
        yield client


def bad_day(metrics):
    """The proxy's own registry, in states that would take a real replica minutes or months to reach."""
    metrics.count_review("conversion", "error", 30)
    metrics.own_errors.labels("conversion").inc()
    faults = (Condition("Ready", "False", "CANotFound"), Condition("BackendHealthy", "False", "Timeout"))
    metrics.for_route("team-a", "orders").show_status(RouteStatus(conditions=faults), generation=0)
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
