"""`--sidecar`: a container in each Pod that calls the API, and the routes and rights that it needs.

In-cluster clients find the API server in two variables or under a fixed name, and their token and CA in one
fixed directory. The variables and the name now lead to loopback. The directory is the sidecar's, which puts
its CA there and links to the token. Mounting one file over the real directory would not last, because the
kubelet replaces that directory's contents whenever it renews the token.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from proxy.manifests.documents import Document
from proxy.manifests.objects import served_by
from proxy.model import names
from proxy.model.discovery import qualified
from proxy.model.objects import Metadata
from proxy.model.sidecar import (
    ACCOUNTS,
    CONFIGURATIONS,
    CRD,
    EMPTY_LISTS,
    KINDS,
    ORIGINAL,
    PART_OF,
    Kind,
    as_text,
    client_configs,
    empty_spec,
    outline,
    role_name,
)
from proxy.routing.route import CONVERSION, CASource, Route
from proxy.routing.rules import split
from proxy.tools.importer import webhooks
from proxy.tools.importer.admin import READ, admin_may
from proxy.tools.importer.backends import CA, INJECTED
from proxy.tools.importer.importer import Destination, FindCA, Imported, import_webhooks
from proxy.tools.importer.notes import Note, listing
from proxy.tools.importer.rewrite.admin_file import AddedRole, Subject
from proxy.tools.importer.rewrite.permissions import Access, Permission, as_rules
from proxy.tools.importer.rewrite.workloads import Workload, behind, certgen_secret, is_workload, workloads_in
from proxy.tools.importer.routes import RBAC, SYNC_WAVE, binding_manifest, inherited, role_manifest
from proxy.tools.importer.rules import Catalog
from proxy.tools.importer.webhooks import ClientConfig, Native
from proxy.validation.rights import rights_of

_CONTAINER = f"{names.PROXY}-sidecar"
_TOKEN_VOLUME, _CA_VOLUME = f"{names.PROXY}-token", f"{names.PROXY}-cluster-ca"
_ACCOUNT_DIRECTORY = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_DIRECTORY = f"/var/run/secrets/{names.GROUP}/serviceaccount"
_OWN_DIRECTORY = "/var/run/sidecar"
# A client that ignores the variables calls port 443. The other port is for a Pod that cannot spare that one.
_PORT, _SPARE_PORT = 443, 16443
_LOW_PORTS = "net.ipv4.ip_unprivileged_port_start"  # Pod Security `restricted` allows this sysctl.
_TOKEN_SECONDS = 3607  # As for the token that Kubernetes mounts by itself.
_RESOURCES = {"requests": {"cpu": "10m", "memory": "96Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
# The cluster-scoped resources that the sidecar shows.
_SHOWN = ("namespaces", *(each.resource for each in CONFIGURATIONS))


class Sidecars:
    """With no `image`, each step changes nothing, and notes say which workloads need a sidecar."""

    def __init__(
        self,
        image: str | None,
        objects: list[Document],
        access: Mapping[str, Access],
        destination: Destination,
        catalog: Catalog,
        notes: list[Note],
    ) -> None:
        self._image, self._destination, self._catalog, self._notes = image, destination, catalog, notes
        self._objects, self._bound = objects, access
        callers = [each for each in workloads_in(objects) if self._calls_api(each)]
        if not image:
            notes += (_need(each, access[each.account], destination.namespace) for each in callers)
        self._access = {each.account: access[each.account] for each in callers if image}
        self._accounts = ",".join(sorted(self._access))

    def _calls_api(self, workload: Workload) -> bool:
        """It has rights, and a token. A Job that only makes a certificate needs nothing of the sidecar."""
        pod = workload.pod
        accounts = (
            e for e in self._objects if e.is_kind("", "ServiceAccount") and e.name == workload.account
        )
        by_account = all(each.body.get("automountServiceAccountToken") is not False for each in accounts)
        is_mounted = pod.get("automountServiceAccountToken", by_account) or any(
            map(_token_mount, _containers(pod))
        )
        return workload.account in self._bound and is_mounted and not certgen_secret(workload)

    def remaining(self) -> Mapping[str, Access]:
        """What each ServiceAccount still lacks, once the sidecar has made up for what it can."""
        remaining = dict(self._bound)
        for account, access in self._access.items():
            readable = {"namespaces", *_empty_lists(access)}
            lost = {e for e in access.lost if e.verb not in READ or qualified(*e[:2]) not in readable}
            lost -= {*_lost(access, *CONFIGURATIONS)}
            remaining[account] = Access(access.kept, lost, was_cluster_wide=False, is_editor=access.is_editor)
        return remaining

    def _is_written(self, *kinds: Kind) -> bool:
        return any(each.writes for access in self._access.values() for each in _lost(access, *kinds))

    def unguessed(self, find_ca: FindCA) -> FindCA:
        """Where the operator can write the CA itself, the route waits for that in place of a guess."""

        def find(webhook: Native, service: str) -> tuple[CA, str | None]:
            ca, doubt = find_ca(webhook, service)
            is_written = (
                self._is_written(CRD) if webhook.type == CONVERSION else self._is_written(*CONFIGURATIONS)
            )
            return (INJECTED, None) if is_written and doubt and isinstance(ca, CASource) else (ca, doubt)

        return find

    def routes(self, imported: Imported, originals: list[Document], find_ca: FindCA) -> Imported:
        """The same webhooks, in routes that each stand for one configuration or one CRD."""
        if not self._image:
            return imported
        routes = []
        for document in sorted(originals, key=lambda each: each.name):
            kind = next(each for each in KINDS if each.name == document.kind)
            natives = [each.native for each in imported.translations if each.native.document is document]
            parts = import_webhooks(natives, find_ca, self._destination, self._catalog).routes
            if not parts and kind != CRD and any(_lost(each, kind) for each in self._access.values()):
                parts = [_empty_route(document, self._destination.namespace)]
            for number, route in enumerate(parts, start=1):
                if self._is_written(kind) and "backend" in route["spec"]:
                    route["spec"]["backend"]["injectCABundle"] = True
                added = {PART_OF: kind.route_name(document.name)}
                if number == 1:
                    added = {ORIGINAL: _original(document, route), ACCOUNTS: self._accounts}
                metadata = route["metadata"]
                metadata["name"] = kind.route_name(document.name, number)
                metadata["annotations"] = metadata.get("annotations", {}) | added
                routes.append(route)
        return imported._replace(routes=routes, notes=[*self._revised(imported.notes, originals)])

    def _revised(self, notes: list[Note], originals: list[Document]) -> Iterator[Note]:
        """A webhook with no rules is not lost, if the operator can fill them in."""
        written = {kind.list for kind in CONFIGURATIONS if self._is_written(kind)}
        unfilled = {str(e) for e in webhooks.find(originals, []) if e.type in written and not e.rules}
        message = "it has no rules yet; those that the operator fills in reach its route"
        return (Note("info", each.subject, message) if each.subject in unfilled else each for each in notes)

    def roles(
        self, imported: Imported, originals: list[Document]
    ) -> tuple[list[dict[str, Any]], list[AddedRole]]:
        """For each ServiceAccount, the tenant's Role and the administrator's."""
        manifests, added, here = [], [], self._destination.namespace
        for account, access in sorted(self._access.items()):
            name, subject = role_name(account), Subject("ServiceAccount", account, here)
            guarded = set(self._for_the_guard(access, imported, originals)) - access.kept
            needed = {*guarded, *_on_routes(access, imported), Permission("", "namespaces", "get")}
            needed.add(Permission(RBAC, "roles", "get", (name,)))
            held = {each for each in needed if admin_may(each.verb, each.group, each.resource)}
            empty = _empty_lists(access)
            annotations = {ACCOUNTS: self._accounts, EMPTY_LISTS: ",".join(empty)}
            metadata = {"name": name, "namespace": here, **self._inherited(account)}
            annotations |= metadata.get("annotations", {})
            manifests.append(role_manifest(metadata | {"annotations": annotations}, as_rules(held)))
            manifests.append(binding_manifest(metadata, "Role", name, [subject.manifest()]))
            if needed - held:
                added.append(AddedRole(f"{name}:granted", [subject], needed - held, "to change its routes"))
            if gained := listing(qualified(each.group, each.resource) for each in guarded):
                message = f"so that the guard lets it change its routes, it gains rights on: {gained}"
                self._notes.append(Note("changed", f"ServiceAccount {account}", message))
            if empty:
                message = f"through the sidecar, it finds these lists empty: {listing(empty)}"
                self._notes.append(Note("check", f"ServiceAccount {account}", message))
        return manifests, added

    def _inherited(self, account: str) -> dict[str, Any]:
        """Tools must apply a Role with the workloads that need it, so it has their labels and sync wave."""
        origins = []
        for document in (each.document for each in workloads_in(self._objects) if each.account == account):
            annotations = document.at(dict, "metadata", "annotations")
            wave = {key: value for key, value in annotations.items() if key == SYNC_WAVE}
            origins.append({"labels": document.at(dict, "metadata", "labels"), "annotations": wave})
        return inherited(origins)

    def _for_the_guard(
        self, access: Access, imported: Imported, originals: list[Document]
    ) -> Iterator[Permission]:
        """Whoever changes a route must hold the rights that it exercises."""
        for kind in KINDS:
            if not (verbs := {each.verb for each in _lost(access, kind) if each.writes}):
                continue
            hooks = [each.hook for each in imported.translations if each.hook.type == kind.list]
            for hook in hooks:
                route = Route(Metadata(), hooks=(hook,))
                for right in rights_of(route, self._catalog.policy, self._catalog.discovery):
                    yield Permission(
                        right.group, f"{right.resource}/{right.subresource}".rstrip("/"), right.verb
                    )
                if kind == CRD:
                    resource, _, group = hook.name.partition(".")
                    yield from (Permission(group, resource, verb) for verb in ("get", "update"))
            # Rules that it fills in as it runs are not known yet. They are most likely on its own CRDs.
            lists = [each.at(list, "webhooks") for each in originals if each.kind == kind.name]
            is_unfinished = not all(each and all(webhook.get("rules") for webhook in each) for each in lists)
            if kind != CRD and ("create" in verbs or is_unfinished):
                for own in (each for each in served_by(originals) if each.namespaced):
                    targets = [own.resource, *(f"{own.resource}/{each}" for each in own.subresources)]
                    for verb in ("get", "create", "update", "delete"):
                        yield from (Permission(own.group, each, verb) for each in targets)

    def added_to(self, objects: list[Document]) -> list[Document]:
        workloads = (Workload(each) if is_workload(each) else None for each in objects)
        return [
            self._with_sidecar(workload)
            if workload and self._image and self._calls_api(workload)
            else document
            for document, workload in zip(objects, workloads, strict=True)
        ]

    def _with_sidecar(self, workload: Workload) -> Document:
        pod = copy.deepcopy(workload.pod)
        if any(each.get("name") == _CONTAINER for each in _containers(pod)):
            return workload.document
        is_taken = pod.get("hostNetwork") or _may_listen_on_443(workload, self._objects)
        port = _SPARE_PORT if is_taken else _PORT
        for container in _containers(pod):
            _point_at_sidecar(container, port)
        security = pod.get("securityContext") or {}
        if port == _PORT:
            sysctls = [each for each in security.get("sysctls") or () if each.get("name") != _LOW_PORTS]
            pod["securityContext"] = security | {"sysctls": [*sysctls, {"name": _LOW_PORTS, "value": "0"}]}
            aliases = {each["ip"]: each.get("hostnames") or [] for each in pod.get("hostAliases") or ()}
            aliases["127.0.0.1"] = [*aliases.get("127.0.0.1", ()), *names.API_SERVER_HOSTS]
            pod["hostAliases"] = [{"ip": ip, "hostnames": hosts} for ip, hosts in aliases.items()]
        else:
            message = "port 443 is taken, so a client that ignores KUBERNETES_SERVICE_HOST misses the sidecar"
            self._notes.append(Note("check", str(workload), message))
        sidecar = self._container(port)
        if security.get("runAsUser") == 0:
            sidecar["securityContext"]["runAsUser"] = 65532  # The image's own.
        pod["initContainers"] = [sidecar, *(pod.get("initContainers") or ())]
        pod["volumes"] = [*(pod.get("volumes") or ()), *_volumes()]
        self._notes.append(Note("changed", str(workload), "it calls the API through the sidecar"))
        return workload.with_pod(pod)

    def _container(self, port: int) -> dict[str, Any]:
        """It starts before the Pod's other containers, and stops after them. It mounts no token."""
        flags = {
            "namespace": self._destination.namespace,
            "port": port,
            "directory": _OWN_DIRECTORY,
            "token-directory": _TOKEN_DIRECTORY,
        }
        return {
            "name": _CONTAINER,
            "image": self._image,
            "args": ["sidecar", *(f"--{flag}={value}" for flag, value in flags.items())],
            "restartPolicy": "Always",
            "startupProbe": {  # The kubelet cannot reach the Pod's loopback.
                "exec": {"command": ["test", "-e", f"{_OWN_DIRECTORY}/ca.crt"]},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
                "failureThreshold": 300,
            },
            "resources": copy.deepcopy(_RESOURCES),
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
                "runAsNonRoot": True,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumeMounts": [
                {"name": _CONTAINER, "mountPath": _OWN_DIRECTORY},
                {"name": _CA_VOLUME, "mountPath": _ACCOUNT_DIRECTORY, "readOnly": True},
            ],
        }


def _need(workload: Workload, access: Access, namespace: str) -> Note:
    if _lost(access, *CONFIGURATIONS):
        reason = "to find its own webhook configuration"
    elif any(each.verb in ("list", "watch") for each in access.lost):
        reason = "if it watches any of the cluster-scoped resources that it had a right on"
    elif access.may_watch_everywhere and not workload.watches_only(namespace):
        reason = "unless it can be told to watch one namespace"
    else:
        return Note("info", str(workload), "it does not need the sidecar")
    return Note("check", str(workload), f"it needs the sidecar, {reason}; pass --sidecar IMAGE")


def _lost(access: Access, *kinds: Kind) -> list[Permission]:
    return [each for each in access.lost if each.resource in {kind.resource for kind in kinds}]


def _on_routes(access: Access, imported: Imported) -> Iterator[Permission]:
    """What it could do to its configurations and CRDs, it may do to the routes that stand for them."""
    for kind in KINDS:
        lost = _lost(access, kind)
        if lost:
            yield from (Permission(names.GROUP, names.PLURAL, verb) for verb in READ)
        creates = kind != CRD and any(each.verb == "create" for each in lost)
        own = [each["metadata"]["name"] for each in imported.routes]
        for permission in (each for each in lost if each.writes):
            verb = {"patch": "update", "deletecollection": "delete"}.get(permission.verb, permission.verb)
            prefixes = tuple(map(kind.route_name, permission.names)) or (kind.route_name(""),)
            routes = {name for name in own if name.startswith(prefixes)} | {
                *map(kind.route_name, permission.names)
            }
            if creates and (verb == "create" or not permission.names):  # It chooses the names as it runs.
                yield Permission(names.GROUP, names.PLURAL, verb)
            elif routes and (kind != CRD or verb == "update"):
                yield Permission(names.GROUP, names.PLURAL, verb, tuple(sorted(routes)))


def _empty_lists(access: Access) -> list[str]:
    """An informer on a resource that is refused never syncs, and most operators wait for all of theirs."""
    watched = (each for each in access.lost if each.verb in ("list", "watch") and not split(each.resource)[1])
    return sorted({qualified(each.group, each.resource) for each in watched if each.resource not in _SHOWN})


def _empty_route(document: Document, namespace: str) -> dict[str, Any]:
    """For a configuration that the operator fills in as it runs."""
    metadata = {"namespace": namespace, **inherited([Native(document, "", "", ClientConfig()).metadata])}
    spec = empty_spec()
    # Applying the stream again sets the Service again, so it must be the one that the operator will use.
    if service := next(filter(None, (each.client.service for each in webhooks.find([document], []))), None):
        spec["backend"]["service"] = {"name": service.name, "port": service.port or 443}
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def _original(document: Document, route: dict[str, Any]) -> str:
    document = document.without_annotations("kubectl.kubernetes.io/last-applied-configuration")
    metadata = {
        key: value for key in ("labels", "annotations") if (value := document.at(dict, "metadata", key))
    }
    original = {"kind": document.kind, "metadata": {"name": document.name, **metadata}}
    if document.kind == CRD.name:
        versions = [outline(each) for each in document.at(list, "spec", "versions")]
        original["spec"] = copy.deepcopy(document.at(dict, "spec")) | {"versions": versions}
    else:
        original["webhooks"] = copy.deepcopy(document.at(list, "webhooks"))
    for client in client_configs(original):
        if service := client.get("service"):
            service["namespace"] = route["metadata"]["namespace"]
        if "caBundle" in route["spec"].get("backend", ()):  # The sidecar shows the route's.
            client.pop("caBundle", None)
    return as_text(original)


def _containers(pod: dict[str, Any]) -> list[dict[str, Any]]:
    return [*(pod.get("initContainers") or ()), *(pod.get("containers") or ())]


def _token_mount(container: dict[str, Any]) -> dict[str, Any] | None:
    """Some charts mount the token themselves."""
    mounts = container.get("volumeMounts") or ()
    return next(
        (each for each in mounts if each.get("mountPath", "").rstrip("/") == _ACCOUNT_DIRECTORY), None
    )


def _may_listen_on_443(workload: Workload, objects: list[Document]) -> bool:
    """A container need not declare its ports, so its Services and its settings count too."""
    ports = [e.get("containerPort") for one in _containers(workload.pod) for e in one.get("ports") or ()]
    for service in (each for each in objects if each.is_kind("", "Service")):
        if any(behind(service.name, [service, workload.document])):
            ports += (e.get("targetPort") or e.get("port") for e in service.at(list, "spec", "ports"))
    return _PORT in ports or any(each.rpartition(":")[2] == str(_PORT) for each in workload.settings.values())


def _point_at_sidecar(container: dict[str, Any], port: int) -> None:
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(port)}
    variables["KUBERNETES_SERVICE_PORT_HTTPS"] = str(port)
    container["env"] = [
        *(each for each in container.get("env") or () if each["name"] not in variables),
        *({"name": name, "value": value} for name, value in variables.items()),
    ]
    token = _token_mount(container) or {"name": _TOKEN_VOLUME, "readOnly": True}
    container["volumeMounts"] = [
        *(each for each in container.get("volumeMounts") or () if each is not token),
        token | {"mountPath": _TOKEN_DIRECTORY},
        {"name": _CONTAINER, "mountPath": _ACCOUNT_DIRECTORY, "readOnly": True},
    ]


def _volumes() -> list[dict[str, Any]]:
    namespace = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}
    sources = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": _TOKEN_SECONDS}},
        {"downwardAPI": {"items": [namespace]}},
    ]
    return [
        {"name": _CONTAINER, "emptyDir": {}},
        {"name": _TOKEN_VOLUME, "projected": {"sources": sources}},
        {"name": _CA_VOLUME, "configMap": {"name": "kube-root-ca.crt"}},
    ]
