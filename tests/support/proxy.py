"""The installed `webhook-proxy serve`, as a process."""

import json
import os
import re
import ssl
import sys
from contextlib import ExitStack
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.certificates import identity
from tests.support.client import Client
from tests.support.control_plane import PROXY
from tests.support.process import Process

COMMAND = Path(sys.executable).with_name("webhook-proxy")


def samples_in(answer):
    assert answer.status == 200, answer.text
    return [sample for family in text_string_to_metric_families(answer.text) for sample in family.samples]


class Proxy(Process):
    """One replica. Use as a context manager: entering waits until it is ready, and leaving kills it and
    fails if it ever logged a traceback. With `wait=False`, call `wait_ready()` yourself. `program` is the
    words of another `webhook-proxy` than the installed one."""

    def __init__(self, log_path, host, *flags, environment=None, wait=True, program=(COMMAND,)):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("WEBHOOK_PROXY_", "OTEL_"))}
        inherited["TMPDIR"] = str(log_path.parent)  # A killed process leaves its temporary files behind.
        inherited["WEBHOOK_PROXY_SECURE_METRICS_PORT"] = (
            "0"  # Not a flag, which earlier releases would refuse.
        )
        command = [*program, "serve", "--host", host, "--metrics-port=0", "--shutdown-delay=0", *flags]
        super().__init__(command, log_path, env=inherited | (environment or {}))
        self.host = host
        self._wait = wait
        self._clients = ExitStack()
        self._checked = 0

    @classmethod
    def on_cluster(cls, plane, *flags, namespace=PROXY, kubeconfig=None, **options):
        """A replica behind the installed Service, with the rights of the installed ServiceAccount.

        Call it again for another replica: they share the Service's address.
        """
        service = plane.api.get(f"/api/v1/namespaces/{namespace}/services/{PROXY}").ok()
        kubeconfig = kubeconfig or plane.kubeconfig(token=plane.token(namespace))
        own = ["--kubeconfig", kubeconfig, "--namespace", namespace, "--reuse-port"]
        proxy = cls(plane.new_path("proxy.log"), service["spec"]["clusterIP"], *own, *flags, **options)
        proxy.admin_token = plane.admin_token
        return proxy

    @classmethod
    def on_files(cls, directory, routes, *flags, **options):
        """A proxy with no cluster, on a free port. Its certificate and its log go into `directory`."""
        serving = identity("127.0.0.1")
        certificate, key, _ = serving.write(directory / "proxy-tls")
        own = ["--routes", routes, "--tls-cert", certificate, "--tls-key", key, "--port=0"]
        proxy = cls(directory / "proxy.log", "127.0.0.1", *own, *flags, **options)
        proxy.ca = serving.ca
        return proxy

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self._close)
            if self._wait:
                self.wait_ready()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._close()
        self.assert_no_traceback()

    def wait_ready(self):
        """Sets the three ports, and `health`, a client for the open metrics port."""
        line = self.wait_until(lambda: self.logs("ready"))[0]
        self.port, self.metrics_port = line["port"], line["metrics_port"]
        self.health = self._clients.enter_context(Client(self.host, self.metrics_port))
        self.secure_metrics_port = line.get("secure_metrics_port")
        self._secure = self._clients.enter_context(Client(self.host, self.secure_metrics_port))
        self._secure.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # The tests with Prometheus verify it.
        self._secure.context.check_hostname, self._secure.context.verify_mode = False, ssl.CERT_NONE
        self.wait_until(lambda: self.ready)

    @property
    def ready(self):
        return self.health.get("/readyz").status == 200

    def client(self, ca=None, server_name=None):
        """A client for the review endpoints. On files it needs no arguments."""
        client = Client(self.host, self.port, ca=ca or self.ca, server_name=server_name)
        return self._clients.enter_context(client)

    def logs(self, message=None):
        """The log's entries, or those with this message."""
        entries = [json.loads(line) for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if message in (None, entry["message"])]

    def scrape(self, query="", token=None, headers=None):
        """The answer of the port that has every series, by default for the administrator."""
        if not self.secure_metrics_port:
            return self.health.request("GET", f"/metrics{query}", headers=headers)
        headers = {"Authorization": f"Bearer {token or self.admin_token}", **(headers or {})}
        return self._secure.request("GET", f"/metrics{query}", headers=headers)

    def samples(self):
        return samples_in(self.scrape())

    def metric(self, name, **labels):
        """The sum of the series of webhook_proxy_<name> that have these labels.

        It asks the open port first, which answers even while the replica is cut off from the API server.
        """
        public = self.health.get("/metrics")
        is_public = f"# TYPE webhook_proxy_{re.sub('_(count|sum|bucket)$', '', name)} " in public.text
        return sum(
            sample.value
            for sample in (samples_in(public) if is_public else self.samples())
            if sample.name == f"webhook_proxy_{name}" and labels.items() <= sample.labels.items()
        )

    def assert_no_traceback(self):
        """Looks at what was logged since the last call."""
        output = self.output
        fresh, self._checked = output[self._checked :], len(output)
        start = fresh.find("Traceback (most recent call last)")
        assert start < 0, "the proxy logged a traceback:\n" + fresh[max(0, start - 300) :][:6000]

    def _close(self):
        self._clients.close()
        self.kill()
