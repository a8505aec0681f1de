"""The parts of a replica that runs on a cluster, wired together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from proxy.certs import pki, tls
from proxy.certs.files import CertificateFiles, ca_bundle, key_pair
from proxy.certs.rotation import CARotation
from proxy.certs.self_issued import SelfIssued, hostname
from proxy.controllers.canary import CanaryController
from proxy.controllers.conversion import crds
from proxy.controllers.conversion.controller import ConversionController
from proxy.controllers.events import Events
from proxy.controllers.health.calls import CallHealth
from proxy.controllers.issuing import IssuingController
from proxy.controllers.registration.controller import RegistrationController
from proxy.controllers.registration.coverage import Coverage
from proxy.controllers.registration.writer import Writer
from proxy.controllers.status.confirmations import Confirmations
from proxy.controllers.status.controller import StatusController
from proxy.controllers.status.policies import PolicyStatusController
from proxy.kube.api import API, connect
from proxy.kube.lease import Election
from proxy.kube.replicas import Replicas
from proxy.kube.watched import Watched
from proxy.model import names
from proxy.model.configuration import COLLECTIONS, Configuration, Definition
from proxy.model.patterns import Namespaces
from proxy.model.pruning import Version
from proxy.routing.route import VALIDATING
from proxy.runtime.manager import Leadership, Stage
from proxy.runtime.settings import Settings
from proxy.runtime.wiring import Parts, Source
from proxy.server.callers import Callers
from proxy.server.pods import Pods
from proxy.server.scrapers import Scrapers
from proxy.sources.cluster import ClusterSource
from proxy.sources.lookups import ClusterLookups
from proxy.trust.backend_secret import Additions
from proxy.trust.ca_from import CAFrom
from proxy.trust.issued import IssuedTrust
from proxy.validation.access import AccessReviews
from proxy.validation.guard import Guard


@asynccontextmanager
async def open_cluster(settings: Settings, parts: Parts) -> AsyncIterator[Source]:
    async with connect(settings.kubeconfig) as api:
        yield Cluster(api, settings, parts).source()


class Cluster:
    """Holds what every replica and each of its terms as leader share."""

    def __init__(self, api: API, settings: Settings, parts: Parts) -> None:
        self._api, self._settings, self._parts = api, settings, parts
        namespace, seconds = settings.namespace, settings.watch_timeout
        self._caches = ClusterSource(api, parts.table, parts.budgets, parts.metrics, seconds)
        self._guard = Watched(api, COLLECTIONS[VALIDATING], names.GUARD_CONFIGURATION, Configuration, seconds)
        self._configurations = {
            type_: Watched(api, path, names.CONFIGURATION, Configuration, seconds)
            for type_, path in COLLECTIONS.items()
        }
        self._crds = {
            name: Watched(api, crds.COLLECTION, name, Definition, seconds)
            for name in parts.table.policy.opt_ins
        }
        self._rotation = CARotation(
            namespace, self._guard, self._configurations, self._crds, parts.use_certificate
        )
        self._events = Events(api, parts.budgets)
        self._replicas = Replicas(api, namespace, seconds, self._caches.is_current, self._caches.relist)
        self._confirmations = Confirmations(parts.table, self._caches.routes, self._replicas, parts.budgets)
        self._calls = CallHealth(parts.table, self._caches.routes, self._replicas, parts.budgets)
        issues = not settings.no_backend_certificates
        self._issued = IssuedTrust(api, parts.table, parts.budgets, namespace, seconds, issues)
        parts.table.issuer = f"system:serviceaccount:{namespace}:{names.PROXY}" if issues else None
        self._election = Election(api, namespace, names.PROXY, settings.lease_duration)
        named = [each for each in settings.allow_caller if isinstance(each, str)]
        self._pods = Pods(api, parts.table, parts.budgets, namespace, Namespaces.parse(" ".join(named)))
        self._callers = Callers(
            self._pods,
            [each for each in settings.allow_caller if not isinstance(each, str)],
            self._election,
            partial(self._events.record_on_service, namespace),
            parts.metrics,
        )
        self._certificates: SelfIssued | CertificateFiles[tuple[tls.KeyPair, bytes]]
        if settings.tls_cert and settings.tls_key:
            self._certificates = CertificateFiles(
                [settings.tls_cert, settings.tls_key, *filter(None, [settings.tls_ca])],
                partial(_serving_files, hostname(namespace)),
                lambda both: self._rotation.offer(*both),
            )
        else:
            self._certificates = SelfIssued(api, namespace, seconds, self._rotation.offer)

    def source(self) -> Source:
        api, table, namespace = self._api, self._parts.table, self._settings.namespace
        ca_from, events, issued = (
            CAFrom(api, table, self._parts.budgets, namespace),
            self._events,
            self._issued,
        )
        budgets = self._parts.budgets
        guard = Guard(table, budgets, AccessReviews(api, budgets), self._parts.conditions, namespace)
        trust_reads = {"a first attempt at each caFrom": ca_from.attempted, "issued Secrets": issued.complete}
        own: list[Watched[Any]] = [self._guard, *self._configurations.values(), *self._crds.values()]
        lists = Stage(
            [
                self._caches.run,
                self._certificates.run,
                *(each.watch.run for each in own),
                guard.run,
                events.run,
                self._calls.run,
            ],
            self._caches.first_reads() | {str(each.watch.collection): each.watch.listed for each in own},
        )
        joining = Stage(
            [self._confirmations.run, self._replicas.run], {"its own Lease": self._replicas.joined}
        )
        api_services = self._pods.api_services
        screening = Stage(
            [api_services.run, self._pods.run, self._callers.run], {"APIServices": api_services.listed}
        )
        coverage = Coverage(table, self._caches.routes, self._configurations)
        return Source(
            guard.judge,
            caches=[lists, screening, Stage([ca_from.run, issued.run], trust_reads), joining],
            certificate=Stage([self._rotation.run], self._certificate_gates()),
            versions_of=self._versions_of,
            checks=[Stage([coverage.run], {"the leader to register the stored routes": coverage.complete})],
            leader=Leadership(self._election, self._term),
            observers=[events.observe, ca_from.observe, self._calls.observe],
            is_current=self._replicas.may_admit,
            callers=self._callers,
            lookups=ClusterLookups(api, budgets),
            authorize_scrape=Scrapers(api, budgets).authorize,
        )

    def _versions_of(self, crd: str) -> list[Version]:
        definition = self._crds[crd].value
        return definition.spec.versions if definition else []

    def _term(self) -> list[Stage]:
        namespace, table = self._settings.namespace, self._parts.table
        writers = [
            Writer(
                type_,
                namespace,
                watched,
                self._rotation,
                self._election.is_leading,
                table.policy,
                self._parts.metrics,
            )
            for type_, watched in self._configurations.items()
        ]
        registration = RegistrationController(
            table, self._caches.discovery, writers, self._rotation, self._parts.budgets, self._parts.metrics
        )
        conversion = ConversionController(
            namespace,
            table,
            self._crds,
            self._guard,
            self._rotation,
            registration,
            self._events.record,
            self._parts.metrics,
        )
        canary = CanaryController(
            self._api,
            namespace,
            self._guard,
            self._configurations,
            self._rotation.in_use,
            self._election.annotate,
            self._callers.saw_canary,
            self._parts.metrics,
        )
        status = StatusController(
            self._api,
            table,
            self._caches,
            self._parts.budgets,
            registration,
            conversion,
            self._parts.conditions,
            self._confirmations,
            self._calls,
        )
        policies = PolicyStatusController(self._api, table.policy, self._caches.policies)
        additions = Additions(self._settings.backend_secret_labels, self._settings.backend_secret_annotations)
        backend_secrets = IssuingController(
            self._api, table, self._parts.budgets, self._issued, self._caches.is_current, additions
        )
        issuing = [self._certificates.lead] if isinstance(self._certificates, SelfIssued) else []
        lists = self._caches.relist() | {
            type_: each.watch.relist() for type_, each in self._configurations.items()
        }
        return [
            Stage([self._report_leading, *issuing], lists),
            Stage([backend_secrets.run]),
            Stage([policies.run, registration.run, conversion.run, canary.run], self._certificate_gates()),
            Stage([status.run]),  # No route is Ready before anything can answer for it.
        ]

    def _certificate_gates(self) -> dict[str, asyncio.Event]:
        return {
            "the leader to issue a certificate": self._rotation.offered,
            "the webhook configurations to trust its CA": self._rotation.in_use,
        }

    async def _report_leading(self) -> None:
        with self._parts.metrics.leader.track_inprogress():
            await asyncio.Future()


def _serving_files(
    host: str, certificate: bytes, key: bytes, ca: bytes | None = None
) -> tuple[tls.KeyPair, bytes]:
    """Files that were replaced one after the other count only once they fit together."""
    pair = key_pair(certificate, key)
    trusted = ca_bundle(certificate if ca is None else ca)
    if problem := pki.serving_problem(pair, trusted, host):
        raise tls.CertificateError(problem)
    return pair, trusted
