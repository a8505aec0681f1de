"""A proxy that serves route files, and the teams whose files they are. No cluster is involved."""

import base64
import json
import socket
import uuid
from contextlib import ExitStack
from functools import cached_property

import yaml

from tests.support import manifests
from tests.support.backend import Backend
from tests.support.certificates import identity
from tests.support.proxy import Proxy

LOADED, KEPT = "routes loaded", "keeping the last good routes"


def review(namespace, obj=None, *, resource="configmaps", group="", version="v1", **request):
    """An AdmissionReview of a creation. `version` is the review's own."""
    return {
        "apiVersion": f"admission.k8s.io/{version}",
        "kind": "AdmissionReview",
        "request": {
            "uid": str(uuid.uuid4()),
            "resource": {"group": group, "version": "v1", "resource": resource},
            "namespace": namespace,
            "operation": "CREATE",
            "object": obj or manifests.config_map(),
            **request,
        },
    }


def patch_in(response):
    return json.loads(base64.b64decode(response["patch"]))


def failure_in(response, code=500):
    """The message of a response that must be a refusal with this code."""
    assert response["allowed"] is False, response
    assert response["status"]["code"] == code, response
    return response["status"]["message"]


class Site:
    """Use as a context manager."""

    def __init__(self, directory, *flags, **options):
        self.directory, self.routes = directory, directory / "routes"
        self.routes.mkdir()
        self._flags, self._options = flags, options
        self._stack = ExitStack()

    def __enter__(self):
        proxy = Proxy.on_files(self.directory, self.routes, *self._flags, **self._options)
        self.proxy = self._stack.enter_context(proxy)
        return self

    def __exit__(self, *_):
        self._stack.close()

    @cached_property
    def client(self):
        return self.proxy.client()

    def team(self, namespace=None, serving=None):
        namespace = namespace or manifests.unique("team")
        backend = self._stack.enter_context(Backend(serving or identity(f"backend.{namespace}.svc")))
        return Team(self, namespace, backend)

    def connect(self):
        """A TLS socket, for what a well-behaved client would not send."""
        plain = socket.create_connection((self.proxy.host, self.proxy.port), 60)
        return self.client.context.wrap_socket(plain, server_hostname=self.proxy.host)

    def ask(self, path, body, headers=None):
        """The `response` of an answer."""
        return self.client.request("POST", path, body, headers).ok()["response"]

    def write(self, name, content):
        """Replace a file with bytes or with a list of objects. Returns what the proxy logs about it."""
        draft = self.routes / ".draft"
        draft.write_bytes(content if isinstance(content, bytes) else yaml.safe_dump_all(content).encode())
        return self.after(lambda: draft.replace(self.routes / name))

    def remove(self, name):
        return self.after((self.routes / name).unlink)

    def after(self, change):
        """Make a change to the files, and return the log entry of the reload."""

        def reloads():
            return [entry for entry in self.proxy.logs() if entry["message"] in (LOADED, KEPT)]

        before = len(reloads())
        change()
        return self.proxy.wait_until(lambda: reloads()[before:], timeout=60)[0]


class Team:
    """A namespace with a running backend and one file."""

    def __init__(self, site, namespace, backend):
        self.site, self.namespace, self.backend = site, namespace, backend
        self.file = f"{namespace}.yaml"

    def service(self, name="backend"):
        return manifests.service(self.namespace, name, self.backend.port, clusterIP="127.0.0.1")

    def route(self, name="main", backend=None, **lists):
        """A route to the backend. `backend` overrides fields of spec.backend, and None removes one."""
        service = {"name": "backend", "port": self.backend.port}
        fields = {"service": service, "caBundle": self.backend.identity.ca_bundle} | (backend or {})
        return manifests.route(
            self.namespace, name, {k: v for k, v in fields.items() if v is not None}, **lists
        )

    def apply(self, *objects):
        """Make the team's file hold its Service and these objects."""
        entry = self.site.write(self.file, [self.service(), *objects])
        assert entry["message"] == LOADED, entry
        return self

    def serve(self, **lists):
        return self.apply(self.route(**lists))

    def log(self, message):
        return [entry for entry in self.site.proxy.logs(message) if entry["namespace"] == self.namespace]

    def validate(self, obj=None, **request):
        return self.site.ask("/validate", review(self.namespace, obj, **request))

    def mutate(self, obj=None, **request):
        return self.site.ask("/mutate", review(self.namespace, obj, **request))
