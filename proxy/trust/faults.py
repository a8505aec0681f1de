"""Why a namespace's backends have no issued certificate, in the words that its tenant reads."""

from proxy.model import names
from proxy.routing.route import PENDING, Fault

_INSTEAD = "or use caFrom or caBundle instead of spec.backend.issueCertificate"

DISABLED = Fault(
    "IssuingDisabled",
    f"the proxy runs with --no-backend-certificates; ask the administrator to turn issuing on, {_INSTEAD}",
)
OWN_NAMESPACE = Fault(
    "IssuingDisabled",
    "no certificate is issued in the proxy's own namespace, where it would bear the proxy's name; "
    f"move the Service, {_INSTEAD}",
)
FORBIDDEN = Fault(
    "IssuingForbidden",
    f"the proxy has no rights on Secrets named {names.BACKEND_SECRET}; ask the administrator to apply the "
    f"RBAC of the proxy's release, {_INSTEAD}",
)
UNREAD = Fault(
    "CANotRead",
    f"the proxy cannot list the Secrets named {names.BACKEND_SECRET}; tell the administrator, "
    "who finds the cause in its log",
)


def pending(namespace: str) -> Fault:
    return Fault(PENDING, f"{_secret(namespace)} is yet to be issued")


def terminating(namespace: str) -> Fault:
    return Fault("Terminating", f"namespace {namespace} is being deleted, so no certificate is issued there")


def foreign(namespace: str) -> Fault:
    return Fault(
        "SecretConflict",
        f"{_secret(namespace)} was not made by the proxy, which neither changes nor trusts it; "
        f"delete it, {_INSTEAD}",
    )


def contested(namespace: str) -> Fault:
    return Fault(
        "SecretContested",
        f"{_secret(namespace)} is changed or deleted as soon as it is issued; stop whatever does that",
    )


def refused(namespace: str, cause: str) -> Fault:
    return Fault("IssuingFailed", f"cannot write {_secret(namespace)}: {cause}")


def _secret(namespace: str) -> str:
    return f"Secret {namespace}/{names.BACKEND_SECRET}"
