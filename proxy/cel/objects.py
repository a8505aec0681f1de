"""The types of `request` and `namespaceObject`, as Kubernetes declares them."""

from proxy.cel.types import BOOL, DYN, INT, LIST, MAP, STRING, TIMESTAMP, Type, generic


def object_type(name: str, /, *strings: str, **others: Type) -> Type:
    return Type(name, fields=(*((each, STRING) for each in strings), *others.items()))


_STRINGS, _LABELS = generic(LIST, STRING), generic(MAP, STRING, STRING)
_KIND = object_type("kubernetes.GroupVersionKind", "group", "version", "kind")
_RESOURCE = object_type("kubernetes.GroupVersionResource", "group", "version", "resource")
_USER = object_type(
    "kubernetes.UserInfo", "username", "uid", groups=_STRINGS, extra=generic(MAP, STRING, _STRINGS)
)
_CONDITION = object_type(
    "kubernetes.NamespaceCondition", "status", "type", "message", "reason", lastTransitionTime=TIMESTAMP
)

REQUEST = object_type(
    "kubernetes.AdmissionRequest",
    *("name", "namespace", "operation", "subResource", "requestSubResource"),
    kind=_KIND,
    resource=_RESOURCE,
    requestKind=_KIND,
    requestResource=_RESOURCE,
    userInfo=_USER,
    dryRun=BOOL,
    options=DYN,
)
NAMESPACE = object_type(
    "kubernetes.Namespace",
    metadata=object_type(
        "kubernetes.NamespaceMetadata",
        *("name", "generateName", "namespace", "UID", "resourceVersion"),
        labels=_LABELS,
        annotations=_LABELS,
        finalizers=_STRINGS,
        creationTimestamp=TIMESTAMP,
        deletionTimestamp=TIMESTAMP,
        deletionGracePeriodSeconds=INT,
        generation=INT,
    ),
    spec=object_type("kubernetes.NamespaceSpec", finalizers=_STRINGS),
    status=object_type("kubernetes.NamespaceStatus", "phase", conditions=generic(LIST, _CONDITION)),
)
