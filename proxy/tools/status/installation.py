"""The installation: its replicas and their leader, its configurations and certificates, and taken CRDs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct, field

from proxy.certs import pki, tls
from proxy.controllers.conversion import crds
from proxy.controllers.registration.packing import MAX_ENTRIES
from proxy.kube.api import API
from proxy.kube.lists import Collection
from proxy.model import canary, names
from proxy.model.configuration import COLLECTIONS, Configuration, Definition, ca_of
from proxy.model.objects import AnnotatedObject, Object, Secret
from proxy.routing.route import VALIDATING
from proxy.tools.status.decisions import add_callers
from proxy.tools.status.report import (
    Certificate,
    Entries,
    Installation,
    Leader,
    Replicas,
    Severity,
    StatusReport,
    items,
)

# The leader tries every ten seconds, and a try can take fifteen.
_CANARY_LASTS = timedelta(minutes=2)
_NOTICE = timedelta(
    days=7
)  # The alert gives the same notice. The proxy and cert-manager both renew with a month left.


class _Deployment(Object, kw_only=True):
    spec: dict[str, Any]
    status: dict[str, Any]

    @property
    def image(self) -> str:
        containers = self.spec["template"]["spec"]["containers"]
        return str(next((each for each in containers if each["name"] == names.PROXY), containers[0])["image"])

    @property
    def certificate_secret(self) -> str:
        """The one that the chart mounts, or else the proxy's own."""
        for volume in self.spec["template"]["spec"].get("volumes", ()):
            match volume:
                case {"name": "tls", "secret": {"secretName": str(name)}}:
                    return name
        return names.CERTIFICATE_SECRET


class _LeaseSpec(Struct, rename="camel"):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None

    def is_held(self, now: datetime) -> bool:
        if not (self.holder_identity and self.renew_time):
            return False
        return now - self.renew_time <= timedelta(seconds=self.lease_duration_seconds)


class _Lease(AnnotatedObject):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


async def add_installation(api: API, report: StatusReport) -> None:
    """Call it after the routes are read: it compares the entries with them."""
    installation = report.installation = Installation(names.PROXY)
    await _add_guard(api, report, installation)
    deployment = await _add_replicas(api, report, installation)
    await _add_leader(api, report, installation)
    await add_callers(api, report, installation.namespace)
    for type_ in COLLECTIONS:
        await _add_entries(api, report, installation, type_)
    await _add_serving_certificate(api, report, installation, deployment)
    await _add_taken_crds(api, report, installation)


async def _add_replicas(api: API, report: StatusReport, installation: Installation) -> _Deployment | None:
    namespace = installation.namespace
    subject = ("Deployment", namespace, names.PROXY)
    with report.reading("the replicas"):
        found = await api.find(f"/apis/apps/v1/namespaces/{namespace}/deployments/{names.PROXY}", _Deployment)
        if found is None:
            report.add("error", subject, "NotFound", "it does not exist; apply the manifests again")
            return None
        desired = found.spec["replicas"]
        ready = found.status.get("readyReplicas", 0) if "observedGeneration" in found.status else None
        installation.image, installation.replicas = found.image, Replicas(desired, ready)
        if desired == 0:
            fix = f"kubectl -n {namespace} scale deployment {names.PROXY} --replicas=2"
            report.add("error", subject, "NoReplicas", f"it is scaled to 0; start it: {fix}")
        elif ready is not None and ready < desired:
            message = f"{ready} of {desired} are ready; see why: kubectl -n {namespace} describe pods"
            report.add("warning" if ready else "error", subject, "ReplicasNotReady", message)
        return found
    return None


async def _add_leader(api: API, report: StatusReport, installation: Installation) -> None:
    namespace = installation.namespace
    subject = ("Lease", namespace, names.PROXY)
    logs = f"kubectl -n {namespace} logs -l app.kubernetes.io/name={names.PROXY}"
    with report.reading("the leader and the canary"):
        path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{names.PROXY}"
        lease = await api.find(path, _Lease) or _Lease()
        if not lease.spec.is_held(report.time):  # The canary's last result is then out of date.
            installation.leader = Leader(None, lease.spec.renew_time)
            message = (
                "no replica leads, so new routes are not enforced and every condition may be out of date; "
                f"see that the Pods run, and read their log: {logs}"
            )
            report.add("error", subject, "NoLeader", message)
            return
        installation.leader = Leader(lease.spec.holder_identity, lease.spec.renew_time)
        installation.canary = result = canary.result_in(lease.metadata.annotations)
        if result and not _is_recent(result, report.time):
            message = f"the canary has had no result since {result.time}; read the leader's log: {logs}"
            report.add("warning", subject, "CanaryStale", message)
        if result and result.outcome != "passed":
            severity: Severity = "error" if result.outcome == "failed" else "warning"
            report.add(severity, ("Canary", "", ""), result.reason, result.message)


def _is_recent(result: canary.Result, now: datetime) -> bool:
    try:
        return now - datetime.fromisoformat(result.time) < _CANARY_LASTS
    except (ValueError, TypeError):
        return False


def _configuration(type_: str, name: str) -> tuple[str, str, str]:
    return f"{type_.title()}WebhookConfiguration", "", name


async def _add_guard(api: API, report: StatusReport, installation: Installation) -> None:
    """The guard's configuration names the proxy's namespace, and holds its CA."""
    subject = _configuration(VALIDATING, names.GUARD_CONFIGURATION)
    with report.reading(f"the proxy's CA and namespace, which is taken to be {names.PROXY}"):
        guard = await api.find(f"{COLLECTIONS[VALIDATING]}/{names.GUARD_CONFIGURATION}", Configuration)
        if (config := next(guard.client_configs(), None) if guard else None) is None:
            message = "it is missing or empty, so nothing checks new routes; apply the manifests again"
            report.add("error", subject, "NotFound", message)
            return
        installation.namespace = config.get("service", {}).get("namespace", names.PROXY)
        # During a rotation the bundle holds the old CA too.
        if expires := max(_expiries(tls.split(ca_of(config))), default=None):
            _note_certificate(report, installation, subject, Certificate("CA", expires))


async def _add_entries(api: API, report: StatusReport, installation: Installation, type_: str) -> None:
    subject = _configuration(type_, names.CONFIGURATION)
    with report.reading(f"the {type_} entries"):
        if (found := await api.find(f"{COLLECTIONS[type_]}/{names.CONFIGURATION}", Configuration)) is None:
            report.add("error", subject, "NotFound", "it does not exist; apply the manifests again")
            return
        used, selected = len(found.webhooks or ()), found.selected_namespaces()
        installation.entries.append(Entries(type_, used, MAX_ENTRIES, len(selected)))
        if used >= MAX_ENTRIES:
            message = (
                "it is full, so further entries are merged or lose their object selectors: routes stay "
                "enforced, but an outage affects more writes; "
                "namespaces with the same rules share an entry, so make rules alike where you can"
            )
            report.add("warning", subject, "EntriesFull", message)
        expected = {
            route.namespace
            for route in report.routes or ()
            if route.holds("Ready") and route.holds("ResolvedRefs")
            if any(each.type == type_ for each in route.webhooks)
        }
        if absent := sorted(expected - selected):
            others = f" and {len(absent) - 1} more" if absent[1:] else ""
            message = (
                f"it has no entry for namespace {absent[0]}{others}, so writes there pass unchecked although "
                "routes say Ready; see that there is a leader to repair it, and that nothing else writes it"
            )
            report.add("error", subject, "EntriesMissing", message)


async def _add_serving_certificate(
    api: API, report: StatusReport, installation: Installation, deployment: _Deployment | None
) -> None:
    namespace = installation.namespace
    name = deployment.certificate_secret if deployment else names.CERTIFICATE_SECRET
    subject = ("Secret", namespace, name)
    with report.reading("the serving certificate"):
        secret = await api.get(f"/api/v1/namespaces/{namespace}/secrets/{name}", Secret)
        leaf = tls.split(secret.contents().get("tls.crt", b""))[:1]
        if expires := next(_expiries(leaf), None):
            _note_certificate(report, installation, subject, Certificate("serving", expires))
        else:
            message = "tls.crt holds no certificate; see that its issuer runs: the leader, or cert-manager"
            report.add("error", subject, "CertificateInvalid", message)


def _expiries(certificates: Iterable[bytes]) -> Iterator[datetime]:
    for each in certificates:
        with suppress(ValueError):
            yield pki.expiry(each)


def _note_certificate(
    report: StatusReport, installation: Installation, subject: tuple[str, str, str], certificate: Certificate
) -> None:
    installation.certificates.append(certificate)
    fix = "replace it, or see why its issuer has not: the leader, or cert-manager"
    what, when = f"the {certificate.name} certificate", f"{certificate.expires:%Y-%m-%dT%H:%M:%SZ}"
    if certificate.expires <= report.time:
        report.add("error", subject, "CertificateExpired", f"{what} expired at {when}; {fix}")
    elif certificate.expires - report.time < _NOTICE:
        report.add("warning", subject, "CertificateExpiring", f"{what} expires at {when}; {fix}")


async def _add_taken_crds(api: API, report: StatusReport, installation: Installation) -> None:
    """A cluster's CRDs can take hundreds of megabytes, so only those with the proxy's mark are read whole."""
    with report.reading("the taken CRDs"):
        listed = items(api, Collection(crds.COLLECTION, metadata_only=True), AnnotatedObject)
        taken = [each.metadata.name async for each in listed if crds.PREVIOUS in each.metadata.annotations]
        for name in taken:
            crd = await api.find(f"{crds.COLLECTION}/{name}", Definition)
            if crd and not crd.points_at_proxy(installation.namespace):
                message = (
                    "the proxy took its conversion, but spec.conversion now leads elsewhere; stop whatever "
                    f"writes it, or hand it back: webhook-proxy release {name}"
                )
                report.add("error", ("CustomResourceDefinition", "", name), "ConversionOverwritten", message)
        installation.taken_crds = taken
