"""The Secret that the proxy issues, as a backend's Pod sees it."""

import base64
from datetime import UTC, datetime, timedelta

from proxy.certs.tls import KeyPair
from proxy.trust import backend_secret
from tests.support.certificates import Identity
from tests.support.waiting import eventually

NAME = "webhook-proxy-backend"
# For `Tenant.route(backend=...)`.
ISSUED = {"caBundle": None, "issueCertificate": True}


def identity_in(secret):
    data = {key: base64.b64decode(value) for key, value in secret["data"].items()}
    return Identity(data["ca.crt"], KeyPair(data["tls.crt"], data["tls.key"]))


def secret_of(tenant, other_than=None):
    """Waits for the Secret, with another key than the one of `other_than`."""

    def issued():
        secret = tenant.api.get(tenant.path(f"secrets/{NAME}")).ok()
        assert not other_than or secret["data"]["tls.key"] not in ("", other_than["data"]["tls.key"])
        return secret

    return eventually(issued)


def restart_with(backend, secret):
    backend.stop()
    backend.identity = identity_in(secret)
    backend.start()


def issued_earlier(namespace, days):
    """The Secret that the proxy would have issued so many days ago, for the Service `backend`."""
    then = datetime.now(UTC) - timedelta(days=days)
    return backend_secret.issue(namespace, [f"backend.{namespace}.svc"], (), then)
