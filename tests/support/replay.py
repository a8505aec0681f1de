"""Hours of monitoring in a second: real scrapes, dated a minute apart, and what Prometheus makes of them.

A test scrapes real replicas, and says for how many minutes each scrape stands. A real Prometheus then scrapes
that text with its dates, once in each of the ways that a cluster may treat the label `namespace`. It
evaluates each alert's expression at every minute. Its rule manager follows only the real clock, so the wait
that `for` asks is counted here.

The alerts add up all that Prometheus holds, so each replay has days of its own in the past.
"""

import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support.chart import render
from tests.support.prometheus import ALERTS, DASHBOARD, metric_relabelings, running
from tests.support.waiting import eventually

_REPLICAS = range(2)
_DAY = 86400
_FLAGS = (
    "--storage.tsdb.min-block-duration=10y",  # Prometheus takes samples that are up to half a block old.
    "--storage.tsdb.max-block-duration=10y",
    "--storage.tsdb.retention.time=10y",
    "--query.lookback-delta=59s",  # A series ends with the first scrape that lacks it.
)


def _jobs():
    """The Operator's `enforcedNamespaceLabel` is a last relabeling. OpenShift also turns honor_labels off."""
    monitor = render({"serviceMonitor": {"enabled": True}})["ServiceMonitor/webhook-proxy"]
    enforced = [
        *metric_relabelings(monitor["spec"]["endpoints"][0]),
        {"target_label": "namespace", "replacement": "webhook-proxy"},
    ]
    return {
        "honored": {"honor_labels": True},
        "enforced": {"honor_labels": True, "metric_relabel_configs": enforced},
        "openshift": {"honor_labels": False, "metric_relabel_configs": enforced},
    }


class _Recording(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.texts.get(self.path, "").encode())

    def log_message(self, *_):
        pass


@contextmanager
def replaying(directory):
    """Yields a function from a list of minutes to their Replay. A minute is a list of each replica's text."""
    jobs, starts = _jobs(), count((int(time.time()) // _DAY - 1000) * _DAY, 2 * _DAY)

    def replay(minutes):
        begun = {job: next(starts) for job in jobs}
        server.texts = {
            f"/{job}/{replica}": _dated(minutes, replica, start)
            for job, start in begun.items()
            for replica in _REPLICAS
        }
        for start in begun.values():
            eventually(lambda at=start: len(client.api("query", query="replayed", time=at)["result"]) == 2)
        server.texts = {}
        return Replay(client, list(begun.values()), len(minutes))

    def targets(job):
        labels = {"namespace": "webhook-proxy"}
        return [
            {
                "targets": [address],
                "labels": {"__metrics_path__": f"/{job}/{n}", "instance": str(n), **labels},
            }
            for n in _REPLICAS
        ]

    with ThreadingHTTPServer(("127.0.0.1", 0), _Recording) as server:
        server.texts, address = {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        configs = [{"job_name": job, "static_configs": targets(job), **jobs[job]} for job in jobs]
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": configs}
        try:
            with running(directory, config, *_FLAGS) as client:
                yield replay
        finally:
            server.shutdown()


def _dated(minutes, replica, start):
    lines = [
        f"{line} {1000 * (start + 60 * minute)}\n"
        for minute, texts in enumerate(minutes)
        for text in texts[replica : replica + 1]
        for line in text.splitlines()
        if not line.startswith("#")
    ]
    return "".join([*lines, f"replayed 1 {1000 * start}\n"])


class Replay:
    """Each answer must be the same, however the label `namespace` was treated."""

    def __init__(self, prometheus, starts, minutes):
        self._prometheus, self._starts, self._minutes = prometheus, starts, minutes

    def alerts(self):
        """The minutes in which each alert fires, by its name, then its namespace and reason if it has any."""
        return self._agreed(self._alerts)

    def panel(self, title, namespace):
        """The values of a dashboard's panel at the end, by their legend."""
        (target,) = next(each["targets"] for each in DASHBOARD["panels"] if each["title"] == title)
        query = re.sub(r"\$(tenant|namespace)", namespace, target["expr"])
        query = query.replace("$__rate_interval", "5m").replace("$__range", "6h")

        def legend(labels):
            return re.sub(
                r"{{(\w+)}}", lambda found: labels.get(found[1], ""), target.get("legendFormat", "")
            )

        return self._agreed(
            lambda start: {legend(labels): value for labels, value in self._last(query, start)}
        )

    def choices(self, variable):
        """What the dashboard offers for one of its variables."""
        query = next(each["query"] for each in DASHBOARD["templating"]["list"] if each["name"] == variable)
        query = query.removeprefix("query_result")
        return self._agreed(lambda start: {labels["namespace"] for labels, _ in self._last(query, start)})

    def _agreed(self, answer):
        first, *others = map(answer, self._starts)
        assert others == [first] * len(others), (first, others)
        return first

    def _last(self, query, start):
        found = self._prometheus.api("query", query=query, time=start + 60 * (self._minutes - 1))["result"]
        return [(each["metric"], float(each["value"][1])) for each in found if each["value"][1] != "NaN"]

    def _alerts(self, start):
        firing, span = {}, {"start": start, "end": start + 60 * (self._minutes - 1), "step": 60}
        for name, rule in ALERTS.items():
            wait = int(rule["for"].removesuffix("m"))
            for series in self._prometheus.api("query_range", query=rule["expr"], **span)["result"]:
                holds = {(at - start) // 60 for at, _ in series["values"]}
                words = [
                    name.removeprefix("WebhookProxy"),
                    *map(series["metric"].get, ("namespace", "reason")),
                ]
                if fires := {each for each in holds if holds.issuperset(range(each - wait, each))}:
                    firing.setdefault(" ".join(filter(None, words)), set()).update(fires)
        return firing


def during(first, end):
    """These minutes, without the one at `end`."""
    return set(range(first, end))
