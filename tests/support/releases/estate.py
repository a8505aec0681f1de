"""What a cluster holds when it is upgraded: a route of each kind, and CRDs that the proxy converts."""

import base64
import subprocess
from contextlib import ExitStack

from tests.support import issued, manifests
from tests.support.backend import allow, deny
from tests.support.control_plane import PROXY
from tests.support.definitions import CRDS, define_orders, order, version
from tests.support.installation import GUARD, MUTATING, SECRET, VALIDATING, entries_for, wait_for_reason
from tests.support.manifests import BACKEND_PORT, config_map, rule, webhook
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

# The old release takes all three. It releases the second, and the current code releases the third.
TAKEN, RELEASED_BEFORE, RELEASED_AFTER = ALL_CRDS = tuple(
    f"orders.{name}.example" for name in ("taken", "released-before", "released-after")
)
VALUES = {"shutdownDelay": 1, "conversion": [{"crd": crd, "defaultNamespace": "shop"} for crd in ALL_CRDS]}
DENIAL = "the policy forbids it"
POLICY = "/apis/webhookproxy.dev/v1alpha1/webhookroutepolicies/no-secrets"
ISSUED_SECRET = f"/api/v1/namespaces/issued/secrets/{issued.NAME}"


class Estate:
    """Use as a context manager, which makes all that needs no proxy: all but the routes."""

    def __init__(self, plane, release):
        self.plane, self.api = plane, plane.api
        self._since_0_2 = release.version != "0.1.0"  # It brought policies, issued certificates and health.
        self._stack = ExitStack()

    def __enter__(self):
        self.tenants = [
            self._stack.enter_context(Tenant(self.plane, name)) for name in ("inline", "referring", "shop")
        ]
        self.inline, self.referring, self.shop = self.tenants
        self.issued = None
        if self._since_0_2:
            self.issued = self._stack.enter_context(Tenant(self.plane, "issued"))
            self.tenants.append(self.issued)
        self.newcomer = self._stack.enter_context(Tenant(self.plane, "newcomer"))
        for tenant in (*self.tenants, self.newcomer):
            tenant.backend.behaviours |= {"/policy": _policy, "/convert": _convert}
        self._share_ca(self.referring)
        # Not the cluster's administrator, who passes a guard that cannot be reached.
        role = ("--clusterrole=cluster-admin", "--user=author", "--namespace=inline")
        self.plane.kubectl("create", "rolebinding", "author", *role)
        self._author = self.plane.client(user="author")

        service = {"namespace": "shop", "name": "backend", "port": BACKEND_PORT, "path": "/convert"}
        client = {"service": service, "caBundle": self.shop.backend.identity.ca_bundle}
        self.own_conversion = {
            "strategy": "Webhook",
            "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1beta1"]},
        }
        for crd in ALL_CRDS:
            group = crd.removeprefix("orders.")
            define_orders(self.api, group, version("v1"), version("v2"), conversion=self.own_conversion)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def populate(self, build):
        """Have the running proxy, which is `build`, store everything."""
        condition = {"name": "labelled", "expression": "has(object.metadata.labels)"}
        self.inline.route(validating=[webhook("/policy", matchConditions=[condition])], wait=False)
        self.referring.route(
            backend={"caBundle": None, "caFrom": {"kind": "Secret", "name": "ca"}},
            validating=[webhook("/policy")],
            mutating=[webhook("/label")],
            wait=False,
        )
        self.shop.route(conversion=[{"crd": TAKEN, "path": "/convert"}], wait=False)
        for crd in (RELEASED_BEFORE, RELEASED_AFTER):
            self.shop.route(crd, conversion=[{"crd": crd, "path": "/convert"}], wait=False)
        if self.issued:
            self._populate_policy_and_issued()
        for tenant in self.tenants:
            for route in self.api.get(tenant.routes).ok()["items"]:
                tenant.wait_for(route["metadata"]["name"])
                if self._since_0_2:
                    tenant.wait_for(route["metadata"]["name"], "BackendHealthy")
        self.release(build, RELEASED_BEFORE)

    def _populate_policy_and_issued(self):
        """The route covers Secrets, which the policy then takes away from it."""
        hook = webhook("/policy", rule("configmaps secrets"))
        self.issued.route(backend=issued.ISSUED, validating=[hook], wait=False)
        self.serve_issued_certificate()
        selecting = {"kubernetes.io/metadata.name": "issued"}
        policy = manifests.policy("no-secrets", selecting, excludeResources=["secrets"])
        self.api.post(POLICY.rpartition("/")[0], policy).ok()
        eventually(lambda: self.api.get(POLICY).ok().get("status"))
        wait_for_reason(self.issued, "ResolvedRefs", "ExcludedResource")
        eventually(lambda: any("matchConditions" in entry for entry in entries_for(self.issued)))

    def serve_issued_certificate(self):
        issued.restart_with(self.issued.backend, issued.secret_of(self.issued))

    def release(self, build, crd):
        kubeconfig = self.plane.kubeconfig(token=self.plane.token())
        subprocess.run([*build.program, "release", crd, "--kubeconfig", kubeconfig], check=True, timeout=120)
        wait_for_reason(self.shop, "Ready", "ConversionReleased", crd)

    def wait_for_the_leader(self):
        """Change a route and see it enforced. Whoever leads has then been through what was stored."""
        self.newcomer.route(validating=[webhook("/policy", name=f"{manifests.unique('policy')}.example.com")])
        eventually(lambda: self.newcomer.create(config_map(labels={"forbidden": "yes"})).status == 403)

    def stored(self):
        """Every object that the proxy writes to, but the Lease, by its URL path."""
        paths = [SECRET, GUARD, VALIDATING, MUTATING, *(f"{CRDS}/{crd}" for crd in ALL_CRDS)]
        paths += [ISSUED_SECRET, POLICY] if self.issued else []
        found = {path: self.api.get(path).ok() for path in paths}
        for tenant in self.tenants:
            for route in self.api.get(tenant.routes).ok()["items"]:
                found[f"{tenant.routes}/{route['metadata']['name']}"] = route
        return found

    def permitted_writes(self):
        """By name, functions that make a write and assert that it succeeded in full."""

        def mutated():
            assert self.referring.create().ok()["metadata"].get("labels") == {"mutated": "true"}

        def converted():
            sent = order(f"{TAKEN.removeprefix('orders.')}/v2", manifests.unique("order"), through=[])
            through = self.shop.create(sent).ok()["spec"]["through"]
            assert {"v1", "v2"} <= set(through), through

        writes = {
            "caBundle": lambda: self.inline.create(config_map(labels={"permitted": "yes"})).ok(),
            "caFrom and a mutation": mutated,
            "conversion": converted,
            "guard": lambda: self._try_route().ok(),
        }
        if self.issued:
            writes["excluded by a policy"] = lambda: self._write_excluded().ok()
        return writes

    def forbidden_writes(self):
        """By name, functions that make a write and return the response, and a part of the right refusal."""
        forbidden = {"forbidden": "yes"}
        writes = {
            "caBundle": (lambda: self.inline.create(config_map(labels=forbidden)), DENIAL),
            "caFrom": (lambda: self.referring.create(config_map(labels=forbidden)), DENIAL),
            "guard": (lambda: self._try_route(caBundle=base64.b64encode(b"no CA").decode()), "caBundle"),
        }
        if self.issued:
            writes["issueCertificate"] = (lambda: self.issued.create(config_map(labels=forbidden)), DENIAL)
        return writes

    def _write_excluded(self):
        return self.issued.create(config_map(labels={"forbidden": "yes"}) | {"kind": "Secret", "data": {}})

    def _try_route(self, **backend):
        route = self.inline.manifest("trial", backend, validating=[webhook("/allow")])
        return self._author.post(f"{self.inline.routes}?dryRun=All", route)

    def _share_ca(self, tenant):
        secret = {"metadata": {"name": "ca"}, "data": {"ca.crt": tenant.backend.identity.ca_bundle}}
        self.api.post(tenant.path("secrets"), secret).ok()
        create = ("--namespace", tenant.namespace, "create")
        self.plane.kubectl(*create, "role", "ca", "--verb=get", "--resource=secrets", "--resource-name=ca")
        self.plane.kubectl(*create, "rolebinding", "ca", "--role=ca", f"--serviceaccount={PROXY}:{PROXY}")


def _policy(call):
    return deny(DENIAL) if "forbidden" in call.object["metadata"].get("labels", {}) else allow()


def _convert(call):
    """Each conversion leaves its mark in the object."""
    wanted = call.request["desiredAPIVersion"]
    objects = [
        {**each, "apiVersion": wanted, "spec": {"through": [*each["spec"]["through"], wanted.split("/")[1]]}}
        for each in call.request["objects"]
    ]
    return {"result": {"status": "Success"}, "convertedObjects": objects}
