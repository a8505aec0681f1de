"""Reading the protobuf that Go clients send, for the few kinds that the sidecar answers itself.

Nothing is ever encoded: those clients choose their decoder by an answer's Content-Type, so JSON serves them.
The numbers are those of Kubernetes' `generated.proto` files, which never change for a released version.
"""

import base64
from collections.abc import Iterator
from typing import Any

from proxy.model.sidecar import CRD, Object

CONTENT_TYPE = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"

# A field's name and type by its number. A type is str, int, bool, bytes, a message, a list of one of those,
# or dict for a map of strings. A message with no name is embedded: in JSON its fields are its parent's.
_Message = dict[int, tuple[str, Any]]

_MAP_ENTRY: _Message = {1: ("key", str), 2: ("value", str)}
_OWNER: _Message = {
    1: ("kind", str),
    3: ("name", str),
    4: ("uid", str),
    5: ("apiVersion", str),
    6: ("controller", bool),
    7: ("blockOwnerDeletion", bool),
}
_METADATA: _Message = {
    1: ("name", str),
    2: ("generateName", str),
    5: ("uid", str),
    6: ("resourceVersion", str),
    11: ("labels", dict),
    12: ("annotations", dict),
    13: ("ownerReferences", [_OWNER]),
    14: ("finalizers", [str]),
}
_SERVICE: _Message = {1: ("namespace", str), 2: ("name", str), 3: ("path", str), 4: ("port", int)}
_CLIENT: _Message = {1: ("service", _SERVICE), 2: ("caBundle", bytes), 3: ("url", str)}
_RULE: _Message = {
    1: ("apiGroups", [str]),
    2: ("apiVersions", [str]),
    3: ("resources", [str]),
    4: ("scope", str),
}
_TERM: _Message = {1: ("key", str), 2: ("operator", str), 3: ("values", [str])}
_SELECTOR: _Message = {1: ("matchLabels", dict), 2: ("matchExpressions", [_TERM])}
_CONDITION: _Message = {1: ("name", str), 2: ("expression", str)}
_WEBHOOK: _Message = {
    1: ("name", str),
    2: ("clientConfig", _CLIENT),
    3: ("rules", [{1: ("operations", [str]), 2: ("", _RULE)}]),
    4: ("failurePolicy", str),
    5: ("namespaceSelector", _SELECTOR),
    6: ("sideEffects", str),
    7: ("timeoutSeconds", int),
    8: ("admissionReviewVersions", [str]),
    9: ("matchPolicy", str),
}
_VALIDATING: _Message = _WEBHOOK | {10: ("objectSelector", _SELECTOR), 11: ("matchConditions", [_CONDITION])}
_MUTATING: _Message = _WEBHOOK | {
    10: ("reinvocationPolicy", str),
    11: ("objectSelector", _SELECTOR),
    12: ("matchConditions", [_CONDITION]),
}
_NAMES: _Message = {
    1: ("plural", str),
    2: ("singular", str),
    3: ("shortNames", [str]),
    4: ("kind", str),
    5: ("listKind", str),
    6: ("categories", [str]),
}
_SCHEMA: _Message = {1: ("openAPIV3Schema", {4: ("description", str), 5: ("type", str)})}
_VERSION: _Message = {1: ("name", str), 2: ("served", bool), 3: ("storage", bool), 4: ("schema", _SCHEMA)}
_CONVERTER: _Message = {2: ("clientConfig", _CLIENT), 3: ("conversionReviewVersions", [str])}
_DEFINITION: _Message = {
    1: ("group", str),
    3: ("names", _NAMES),
    4: ("scope", str),
    7: ("versions", [_VERSION]),
    9: ("conversion", {1: ("strategy", str), 2: ("webhook", _CONVERTER)}),
}
_KINDS: dict[str, _Message] = {
    "ValidatingWebhookConfiguration": {1: ("metadata", _METADATA), 2: ("webhooks", [_VALIDATING])},
    "MutatingWebhookConfiguration": {1: ("metadata", _METADATA), 2: ("webhooks", [_MUTATING])},
    CRD.name: {1: ("metadata", _METADATA), 2: ("spec", _DEFINITION)},
    "DeleteOptions": {
        2: ("preconditions", {1: ("uid", str), 2: ("resourceVersion", str)}),
        5: ("dryRun", [str]),
    },
}


def decode(data: bytes, kind: str) -> Object:
    """The object as JSON has it. An unknown field is kept under its number. Raises ValueError."""
    if not data.startswith(_MAGIC):
        raise ValueError("it is not Kubernetes' protobuf")
    envelope = dict(_fields(data.removeprefix(_MAGIC)))
    type_: Object = _value(envelope.get(1, b""), {1: ("apiVersion", str), 2: ("kind", str)})
    return type_ | dict(_value(envelope.get(2, b""), _KINDS[kind]))


def _value(raw: int | bytes, type_: Any) -> Any:
    if isinstance(raw, int) != (type_ in (int, bool)):
        raise ValueError("a field has the wrong type")
    if isinstance(raw, int):
        return type_(raw)
    if type_ is str:
        return raw.decode()
    return base64.b64encode(raw).decode() if type_ is bytes else _message(raw, type_)


def _message(data: bytes, message: _Message) -> Object:
    found: Object = {}
    for number, raw in _fields(data):
        name, type_ = message.get(number, (str(number), int if isinstance(raw, int) else bytes))
        if isinstance(type_, list):
            found.setdefault(name, []).append(_value(raw, type_[0]))
        elif type_ is dict:
            entry = _value(raw, _MAP_ENTRY)
            found.setdefault(name, {})[entry.get("key", "")] = entry.get("value", "")
        elif not name:
            found |= _value(raw, type_)
        elif raw or isinstance(type_, dict) or type_ is bool:  # Go writes even the strings that are unset.
            found[name] = _value(raw, type_)
    return found


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        value, position = _varint(data, position)
        if tag & 7 == 0:
            yield tag >> 3, value
        elif tag & 7 == 2 and position + value <= len(data):
            yield tag >> 3, data[position : position + value]
            position += value
        else:
            raise ValueError("a field is cut short, or has a type that these kinds do not use")


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a number is cut short")
