"""A real `webhook-proxy sidecar`, and clients that call through it."""

import base64
import http.client
import json
import socket
from contextlib import contextmanager

from proxy.certs.tls import client_context
from tests.support.client import Client
from tests.support.process import Process
from tests.support.proxy import COMMAND


class Sidecar(Process):
    """Use as a context manager. Its kubeconfig is the administrator's, whose rights it must never lend."""

    def __init__(self, plane, namespace, directory=None, flags=()):
        self.plane, self.directory = plane, directory or plane.new_path("sidecar")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        command = [COMMAND, "sidecar", "--namespace", namespace, "--port", self.port, *flags]
        command += ["--directory", self.directory, "--kubeconfig", plane.admin_kubeconfig]
        super().__init__(command, plane.new_path("sidecar.log"))
        self._clients = []

    def __enter__(self):
        try:
            self.wait_until(lambda: "serving" in self.output)
        except BaseException:
            self.kill()
            raise
        self.ca = (self.directory / "ca.crt").read_bytes()
        return self

    def __exit__(self, *_):
        for each in self._clients:
            each.close()
        self.kill()
        assert "Traceback" not in self.output, self.output

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._clients.append(Client("127.0.0.1", self.port, ca=self.ca, headers=headers))
        return self._clients[-1]

    def kubeconfig(self, token):
        path = self.plane.kubeconfig(token=token, server=f"https://127.0.0.1:{self.port}")
        ca = base64.b64encode(self.ca).decode()
        path.write_text(path.read_text().replace(self.plane.identity.ca_bundle, ca))
        return path

    @contextmanager
    def watch(self, token, path):
        """The events of a watch, as an iterator."""
        context = client_context(self.ca)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=60)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            with connection.getresponse() as answer:
                assert answer.status == 200, answer.read()
                yield map(json.loads, answer)
        finally:
            connection.close()
