"""What `import --rewrite --sidecar` leaves in a namespace, for the sidecar to find.

A route *stands for* one webhook configuration, or for one CRD with a conversion webhook. That object is its
*original*.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from proxy.model.names import GROUP, PROXY

# On a route: the original, as JSON.
ORIGINAL: Final = f"{GROUP}/original"
# On a route: what the operator has changed in the original. No stream has it, so applying one keeps it.
CHANGES: Final = f"{GROUP}/changes"
# On a further route for the same original, as for a second Service: the name of the first.
PART_OF: Final = f"{GROUP}/part-of"
# On a route and on a sidecar's Role: the operator's ServiceAccounts, separated by commas.
ACCOUNTS: Final = f"{GROUP}/service-accounts"
# On a sidecar's Role: the cluster-scoped resources whose lists are empty, and not refused.
EMPTY_LISTS: Final = f"{GROUP}/empty-lists"

_DIGEST = "The sidecar does not have this schema. Its digest is "

Object = dict[str, Any]


class Kind(NamedTuple):
    """A kind of original."""

    name: str
    group: str
    resource: str
    list: str  # The list of a route's spec that holds its webhooks.

    def route_name(self, name: str, part: int = 1) -> str:
        """A prefix keeps the order of the names, which is the order of the mutators."""
        if len(name) > 220:
            name = f"{name[:200].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        return f"{self.list}-{name}" + (f".part-{part}" if part > 1 else "")


_ADMISSION = "admissionregistration.k8s.io"
CONFIGURATIONS: Final = (
    Kind("MutatingWebhookConfiguration", _ADMISSION, "mutatingwebhookconfigurations", "mutating"),
    Kind("ValidatingWebhookConfiguration", _ADMISSION, "validatingwebhookconfigurations", "validating"),
)
CRD: Final = Kind(
    "CustomResourceDefinition", "apiextensions.k8s.io", "customresourcedefinitions", "conversion"
)
KINDS: Final = (*CONFIGURATIONS, CRD)


def empty_spec() -> Object:
    """The spec of a route whose original has no webhook yet."""
    return {"backend": {"service": {"name": "none"}, "injectCABundle": True}}


def role_name(account: str) -> str:
    return f"{PROXY}-sidecar:{account}"


def as_text(value: object) -> str:
    """Equal values give equal text, so that a write that changes nothing stores nothing."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: object) -> str:
    return hashlib.sha256(as_text(value).encode()).hexdigest()[:32]


def client_configs(original: Object) -> Iterator[Object]:
    if original["kind"] != CRD.name:
        yield from (webhook["clientConfig"] for webhook in original.get("webhooks") or ())
    elif client := ((original["spec"].get("conversion") or {}).get("webhook") or {}).get("clientConfig"):
        yield client


def without_zeros(value: Any) -> Any:
    """Without the fields that are empty, false or null. Go's clients add and drop those at will."""
    if isinstance(value, dict):
        return {key: item for key, each in value.items() if (item := without_zeros(each))}
    return [without_zeros(each) for each in value] if isinstance(value, list) else value


def outline(version: Object) -> Object:
    """A CRD's version with a digest in place of its schema and columns, which no annotation could hold."""
    head = {key: version[key] for key in ("name", "served", "storage") if key in version}
    rest = without_zeros({key: value for key, value in version.items() if key not in head})
    description = str(rest.get("schema", {}).get("openAPIV3Schema", {}).get("description"))
    if not (description.startswith(_DIGEST) and rest == _schema(description)):
        description = _DIGEST + digest(rest)
    return head | _schema(description)


def _schema(description: str) -> Object:
    return {"schema": {"openAPIV3Schema": {"type": "object", "description": description}}}
