"""A namespace with a Service named `backend`, and a fake backend listening on that Service's address."""

from contextlib import contextmanager

from tests.support import manifests
from tests.support.backend import Backend
from tests.support.certificates import identity
from tests.support.manifests import BACKEND_PORT
from tests.support.waiting import eventually


class Tenant:
    """Use as a context manager. Leaving deletes its routes and stops its backend."""

    def __init__(self, plane, namespace=None):
        self.plane, self.api = plane, plane.api
        self.namespace = namespace or manifests.unique("team")
        self.routes = self.path("webhookroutes", "webhookproxy.dev/v1alpha1")

    def __enter__(self):
        self.api.post("/api/v1/namespaces", {"metadata": {"name": self.namespace}}).ok()
        service = self.api.post(self.path("services"), manifests.service(self.namespace)).ok()
        serving = identity(f"backend.{self.namespace}.svc")
        self.backend = Backend(serving, service["spec"]["clusterIP"], BACKEND_PORT)
        self.backend.start()
        return self

    def __exit__(self, *_):
        self.backend.stop()
        if self.plane.api_server.running:
            self.api.delete(self.routes)

    def path(self, resource, api_version="v1"):
        """The URL path of a resource in this namespace, such as "pods" or "pods/web/status"."""
        root = "apis" if "/" in api_version else "api"
        return f"/{root}/{api_version}/namespaces/{self.namespace}/{resource}"

    def label(self, labels):
        """Set labels of the Namespace. None removes one."""
        self.api.patch(f"/api/v1/namespaces/{self.namespace}", {"metadata": {"labels": labels}}).ok()

    def events(self, reason=None):
        """The namespace's Events, less those that the API server sometimes adds about a new Service."""
        selector = "involvedObject.kind!=Service" + (f",reason={reason}" if reason else "")
        return self.api.get(self.path(f"events?fieldSelector={selector}")).ok()["items"]

    def create(self, manifest=None, query=""):
        """Create an object, by default a new ConfigMap, and return the response whatever it is."""
        manifest = manifest or manifests.config_map()
        return self.api.post(
            self.path(manifest["kind"].lower() + "s", manifest["apiVersion"]) + query, manifest
        )

    def manifest(self, name="route", backend=None, **lists):
        """A route to the backend. `backend` overrides fields of spec.backend, and None removes one.

        With False, the route has no backend.
        """
        if backend is False:
            return manifests.route(self.namespace, name, None, **lists)
        own = {
            "service": {"name": "backend", "port": BACKEND_PORT},
            "caBundle": self.backend.identity.ca_bundle,
        }
        merged = {key: value for key, value in (own | (backend or {})).items() if value is not None}
        return manifests.route(self.namespace, name, merged, **lists)

    def route(self, name="route", *, wait=True, **spec):
        """Create or replace a route, and wait until it is enforced. Takes the arguments of `manifest`."""
        path = f"{self.routes}/{name}?fieldManager=tests&force=true"

        def past_the_guard():  # On a loaded machine, the guard can run out of time.
            answer = self.api.patch(path, self.manifest(name, **spec), "application/apply-patch+yaml")
            assert answer.status != 500, answer.text
            return answer

        stored = eventually(past_the_guard).ok()
        return self.wait_for(name) if wait else stored

    def wait_for(self, name="route", condition="Ready", status="True"):
        """Wait until a condition has this status for the route's current generation. Returns the route."""

        def reached():
            stored = self.api.get(f"{self.routes}/{name}").ok()
            conditions = stored.get("status", {}).get("conditions", [])
            found = [(c["type"], c["status"], c.get("observedGeneration")) for c in conditions]
            assert (condition, status, stored["metadata"]["generation"]) in found, conditions
            return stored

        return eventually(reached, interval=0.1)

    @contextmanager
    def natively(self, type_, hooks):
        """Register these with Kubernetes directly. A last webhook on Secrets shows when they are in force."""
        path = f"/apis/admissionregistration.k8s.io/v1/{type_}webhookconfigurations"
        last, secret = manifests.webhook("/deny", manifests.rule("secrets")), {"kind": "Secret"}
        webhooks = [self.native(each) for each in (*hooks, last | {"name": "last.example.com"})]
        self.api.post(path, {"metadata": {"name": self.namespace}, "webhooks": webhooks}).ok()
        try:
            eventually(lambda: self.create(manifests.config_map() | secret, "?dryRun=All").status == 403)
            yield
        finally:
            self.api.delete(f"{path}/{self.namespace}").ok()

    def native(self, hook):
        """A route's webhook as an entry of a native configuration, for this namespace and backend."""
        service = {"namespace": self.namespace, "name": "backend", "port": BACKEND_PORT, "path": hook["path"]}
        return {
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "clientConfig": {"service": service, "caBundle": self.backend.identity.ca_bundle},
            **{key: value for key, value in hook.items() if key != "path"},
            # A route's default. Without it, a wildcard also reaches cluster-scoped objects.
            "rules": [{"scope": "Namespaced", **rule} for rule in hook["rules"]],
        }
