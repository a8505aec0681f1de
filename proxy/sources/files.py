"""The route table, filled from files instead of a cluster."""

import asyncio
import ipaddress
import logging
from collections import defaultdict
from pathlib import Path
from typing import TypeVar

from proxy.manifests.documents import Document, FileError, files_at
from proxy.manifests.objects import is_definition, is_route, served_by, typed, versions_in
from proxy.manifests.polling import Poller
from proxy.manifests.stored import read_route_files
from proxy.model import names
from proxy.model.discovery import Discovery
from proxy.model.objects import ConfigMap, Object, Secret, Service, ServiceSpec
from proxy.model.patterns import Namespaces
from proxy.model.pruning import Version
from proxy.model.schema import Lapse
from proxy.routing.builtin import BUILT_IN
from proxy.routing.faults import bypassed, too_many_routes, too_many_rules
from proxy.routing.policy import Policy
from proxy.routing.route import ISSUED, CASource, Fault, Route
from proxy.routing.store import Tenant, Trust
from proxy.routing.table import RouteTable
from proxy.telemetry.metrics import Metrics
from proxy.trust.bundles import trust_in
from proxy.trust.overlap import succeeding
from proxy.validation import checks
from proxy.validation.documents import read_policies, read_route

log = logging.getLogger(__name__)

ObjectT = TypeVar("ObjectT", bound=Object)


class FileSource:
    def __init__(self, path: Path, table: RouteTable, metrics: Metrics) -> None:
        """Reads the files once. If that fails, it raises FileError."""
        self._path, self._table, self._metrics = path, table, metrics
        table.applies_bypass = True
        self._poller = Poller(lambda: files_at(path))
        self._install(self._read())

    async def run(self) -> None:
        async for _ in self._poller.changes():
            try:
                self._install(await asyncio.to_thread(self._read))
            except FileError as error:
                log.error("keeping the last good routes", extra={"cause": str(error)})

    def versions_of(self, crd: str) -> list[Version]:
        return self._versions.get(crd, [])

    def _read(self) -> "_Contents":
        return read_route_files(
            self._path,
            lambda documents: _Contents(documents, self._table.policy),
            lambda cause: log.warning("a route file needs attention", extra={"cause": cause}),
        )

    def _install(self, contents: "_Contents") -> None:
        table = self._table
        table.discovery, self._versions = contents.discovery, contents.versions
        table.policy.replace(contents.policies.overrides, contents.policies.labels)
        table.namespace_objects = contents.policies.namespace_objects(contents.tenants)
        for namespace in {*table.tenants, *contents.tenants}:
            new = contents.tenants.get(namespace, Tenant())
            with table.editing(namespace) as tenant:
                tenant.routes, tenant.services = new.routes, new.services
                # An issued Secret lists its earlier CAs itself, so it has no overlap.
                tenant.trust = {
                    source: read if source is ISSUED else succeeding(tenant.trust.get(source, Trust()), read)
                    for source, read in new.trust.items()
                }
                tenant.terminating = new.terminating

        routes = [route for tenant in table.tenants.values() for route in tenant.routes.values()]
        faults = {route: fault for route in routes if (fault := self._fault(route))}
        for route, fault in faults.items():
            log.warning("route is not ready", extra={**route.log_fields(), "cause": fault.message})
        for route in routes:
            series = self._metrics.for_route(route.metadata.namespace, route.metadata.name)
            series.show_fault(faults.get(route))
        self._metrics.show_bypassed(table.policy.bypassed())
        self._metrics.count_routes(ready=len(routes) - len(faults), total=len(routes))
        self._metrics.source_synced.labels("files").set_to_current_time()
        log.info("routes loaded", extra={"routes": len(routes)})

    def _fault(self, route: Route) -> Fault | None:
        if self._table.policy.for_namespace(route.metadata.namespace).bypassed and any(
            route.admission_hooks()
        ):
            return bypassed(route.metadata.namespace)
        return found if isinstance(found := self._table.resolve(route), Fault) else None


class _Contents:
    """All that the files hold. Kinds that the proxy has no use for are passed over."""

    def __init__(self, documents: list[Document], policy: Policy) -> None:
        self.discovery = Discovery([*BUILT_IN.served, *served_by(documents)])
        self.tenants: defaultdict[str, Tenant] = defaultdict(Tenant)
        self.versions = {
            each.name: versions_in(each)
            for each in documents
            if is_definition(each) and each.name in policy.opt_ins
        }
        self.policies = read_policies(documents)
        for document, problem in self.policies.problems:
            raise FileError(f"{document}: {problem}")
        self._policy = policy.replaced(self.policies.overrides, self.policies.labels)
        self._seen: dict[tuple[str, str, str], Document] = {}
        self._data: dict[tuple[str, str, str], dict[str, bytes]] = {}
        for document in documents:
            if is_route(document):
                self._add_route(document)
            elif document.group == "":
                self._add_core_object(document)
        for namespace, tenant in self.tenants.items():
            for source in {
                route.target.ca for route in tenant.routes.values() if isinstance(route.target.ca, CASource)
            }:
                tenant.trust[source] = self._trust(namespace, source)
        targets = [route.target for tenant in self.tenants.values() for route in tenant.routes.values()]
        for namespace in {target.namespace for target in targets if target.ca is ISSUED}:
            self.tenants[namespace].trust[ISSUED] = self._issued(namespace)

    def _add_route(self, document: Document) -> None:
        route, problems = read_route(document)
        if route is None or (errors := [each for each in problems if not isinstance(each, Lapse)]):
            raise FileError(f"{document}: {'; '.join(map(str, errors if route else problems))}")
        for lapse in problems:
            log.warning("a route file needs attention", extra={"cause": f"{document}: {lapse}"})
        namespace = self._unique(document, Object).metadata.namespace
        routes, policy = self.tenants[namespace].routes, self._policy.for_namespace(namespace)
        if len(routes) >= policy.limits.max_routes:
            raise FileError(f"{document}: {too_many_routes(namespace, policy).message}")
        routes[route.metadata.name] = route
        if (rules := sum(each.rule_count() for each in routes.values())) > policy.limits.max_rules:
            problem = too_many_rules(rules, policy.limits.max_rules, policy.how_to_raise("max_rules"))
            raise FileError(f"{document}: {problem}")
        self._warn_of_idle_rules(document, route)

    def _warn_of_idle_rules(self, document: Document, route: Route) -> None:
        for problem in checks.reach_problems(route, self._policy, self.discovery):
            log.warning("never routed", extra={**route.log_fields(), "cause": f"{document}: {problem}"})

    def _add_core_object(self, document: Document) -> None:
        match document.kind:
            case "Service":
                service = self._unique(document, Service)
                _check_address(document, service.spec)
                consent = service.metadata.annotations.get(names.ALLOWED_NAMESPACES)
                service.spec.consent = Namespaces.of_annotation(consent)
                self.tenants[service.metadata.namespace].services[service.metadata.name] = service.spec
            case "Secret" | "ConfigMap":
                holder = (
                    self._unique(document, Secret)
                    if document.kind == "Secret"
                    else self._unique(document, ConfigMap)
                )
                self._data[document.kind, holder.metadata.namespace, holder.metadata.name] = holder.contents()
            case "Namespace":
                metadata = typed(document, Object).metadata
                self.tenants[metadata.name].terminating = bool(metadata.deletion_timestamp)

    def _unique(self, document: Document, type_: type[ObjectT]) -> ObjectT:
        """Read a namespaced object, which no other document may define."""
        found = typed(document, type_)
        if not found.metadata.namespace:
            raise FileError(f"{document}: metadata.namespace: required, since there is no current namespace")
        first = self._seen.setdefault(
            (document.kind, found.metadata.namespace, found.metadata.name), document
        )
        if first is not document:
            raise FileError(f"{document}: metadata.name: is already defined in {first}")
        return found

    def _trust(self, namespace: str, source: CASource) -> Trust:
        return trust_in(self._data.get((source.kind, namespace, source.name)), namespace, source)

    def _issued(self, namespace: str) -> Trust:
        """With no cluster nothing is issued, so the files must bring the Secret."""
        trust = self._trust(namespace, CASource("Secret", names.BACKEND_SECRET, "ca.crt"))
        missing = f"the files need a Secret {namespace}/{names.BACKEND_SECRET} with a CA in ca.crt"
        return trust if trust.ca else Trust(None, Fault("CANotFound", missing))


def _check_address(document: Document, service: ServiceSpec) -> None:
    if service.cluster_ip not in (None, "", "None"):
        try:
            ipaddress.ip_address(service.cluster_ip or "")
        except ValueError:
            raise FileError(f"{document}: spec.clusterIP: is not an IP address") from None
