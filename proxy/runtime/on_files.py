"""The parts of a replica that runs on route files, wired together."""

from proxy.certs.files import CertificateFiles, key_pair
from proxy.dispatch.context import RequestContext
from proxy.dispatch.verdict import Verdict, internal_error
from proxy.model.admission import Review
from proxy.runtime.manager import Stage
from proxy.runtime.settings import Settings
from proxy.runtime.wiring import Parts, Source
from proxy.sources.files import FileSource


def open_files(settings: Settings, parts: Parts) -> Source:
    """Reads the files, so its stages have no gates. Raises FileError."""
    assert settings.routes and settings.tls_cert and settings.tls_key
    certificate = CertificateFiles([settings.tls_cert, settings.tls_key], key_pair, parts.use_certificate)
    routes = FileSource(settings.routes, parts.table, parts.metrics)
    return Source(_guard, [Stage([routes.run])], Stage([certificate.run]), routes.versions_of)


async def _guard(review: Review, context: RequestContext) -> Verdict:
    verdict = Verdict()
    verdict.refuse(internal_error("with --routes there is no cluster to check an author's rights"), "error")
    return verdict
