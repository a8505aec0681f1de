"""The installation: its webhook configurations, its certificates and the CRDs that it has taken."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from proxy.certs import pki, tls
from proxy.controllers.conversion import crds
from proxy.controllers.registration.packing import MAX_ENTRIES
from proxy.kube.api import API
from proxy.kube.lists import Collection
from proxy.model import names
from proxy.model.configuration import COLLECTIONS, Configuration, Definition, ca_of
from proxy.model.objects import AnnotatedObject, Secret
from proxy.routing.route import VALIDATING
from proxy.tools.status.decisions import add_callers
from proxy.tools.status.deployment import Deployment, add_leader, add_replicas
from proxy.tools.status.reading import attempt, items
from proxy.tools.status.report import Certificate, Entries, Installation, Report

_NOTICE = timedelta(days=7)  # As the alert. The proxy and cert-manager both renew with a month left.


async def add_installation(api: API, report: Report) -> None:
    """Call it after the routes are read: it compares the entries with them."""
    installation = report.installation = Installation(names.PROXY)
    await _add_guard(api, report, installation)
    deployment = await add_replicas(api, report, installation)
    await add_leader(api, report, installation)
    await add_callers(api, report, installation.namespace)
    for type_ in COLLECTIONS:
        await _add_entries(api, report, installation, type_)
    await _add_serving_certificate(api, report, installation, deployment)
    await _add_taken_crds(api, report, installation)


def _configuration(type_: str, name: str) -> tuple[str, str, str]:
    return f"{type_.title()}WebhookConfiguration", "", name


async def _add_guard(api: API, report: Report, installation: Installation) -> None:
    """It names the proxy's namespace, and holds its CA."""
    subject = _configuration(VALIDATING, names.GUARD_CONFIGURATION)
    with attempt(report, f"the proxy's CA and namespace, which is taken to be {names.PROXY}"):
        guard = await api.find(f"{COLLECTIONS[VALIDATING]}/{names.GUARD_CONFIGURATION}", Configuration)
        if (config := next(guard.client_configs(), None) if guard else None) is None:
            message = "it is missing or empty, so nothing checks new routes; apply the manifests again"
            report.add("error", subject, "NotFound", message)
            return
        installation.namespace = config.get("service", {}).get("namespace", names.PROXY)
        # During a rotation the bundle holds the old CA too.
        if expires := max(_expiries(tls.split(ca_of(config))), default=None):
            _note_certificate(report, installation, subject, Certificate("CA", expires))


async def _add_entries(api: API, report: Report, installation: Installation, type_: str) -> None:
    subject = _configuration(type_, names.CONFIGURATION)
    with attempt(report, f"the {type_} entries"):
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
    api: API, report: Report, installation: Installation, deployment: Deployment | None
) -> None:
    namespace = installation.namespace
    name = deployment.certificate_secret if deployment else names.CERTIFICATE_SECRET
    subject = ("Secret", namespace, name)
    with attempt(report, "the serving certificate"):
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
    report: Report, installation: Installation, subject: tuple[str, str, str], certificate: Certificate
) -> None:
    installation.certificates.append(certificate)
    fix = "replace it, or see why its issuer has not: the leader, or cert-manager"
    what, when = f"the {certificate.name} certificate", f"{certificate.expires:%Y-%m-%dT%H:%M:%SZ}"
    if certificate.expires <= report.time:
        report.add("error", subject, "CertificateExpired", f"{what} expired at {when}; {fix}")
    elif certificate.expires - report.time < _NOTICE:
        report.add("warning", subject, "CertificateExpiring", f"{what} expires at {when}; {fix}")


async def _add_taken_crds(api: API, report: Report, installation: Installation) -> None:
    """A cluster's CRDs can take hundreds of megabytes, so only those with the proxy's mark are read whole."""
    with attempt(report, "the taken CRDs"):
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
