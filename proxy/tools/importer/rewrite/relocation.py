"""Moving a stream into one namespace.

An operator names its namespace in more places than `metadata`: host names, flags, annotations, config files.
The bare word is often also its image, its labels and its API group, so only forms that can mean nothing but
the namespace are replaced.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from proxy.manifests.documents import Document
from proxy.manifests.objects import is_definition
from proxy.tools.importer.notes import Note, listing
from proxy.tools.importer.rewrite.workloads import is_workload

_SYSTEM = ("kube-", "openshift-")
# A setting that takes a namespace, unless it lists those that the operator must leave alone.
_NAMESPACE_SETTING = re.compile(r"namespace|^matchNames$|^kubernetes\.io/metadata\.name$", re.IGNORECASE)
_EXEMPTION = re.compile("exempt|exclu|ignor|skip|deny|omit", re.IGNORECASE)
_ELECTION = re.compile("leader|elect(?!or)", re.IGNORECASE)
_FLAG = re.compile(r"-[-\w]+")
_ASSIGNMENT = re.compile(r"""(?<![-.\w])([-.\w]+)(["']?[ \t]*[:=][ \t]*["']?)([-a-z0-9]+)(?![-./:\w])""")


class Relocation:
    def __init__(self, documents: list[Document], backends: Iterable[str], destination: str) -> None:
        """`backends` are the namespaces that the stream's webhooks are served from."""
        self.destination = destination
        served = set(backends)
        running = {each.namespace for each in documents if is_workload(each)} - {""}
        named = {each.name if each.is_kind("", "Namespace") else each.namespace for each in documents}
        # A system namespace is the operator's own only if the operator has no other.
        own = served or {each for each in running if not each.startswith(_SYSTEM)} or running
        self.foreign = {each for each in named if each.startswith(_SYSTEM)} - own - {destination}
        self.left = (named | served) - self.foreign - {"", destination}
        self._inhabited = (served | running | {"", destination}) - self.foreign
        self._accounts = {
            (each.namespace, each.name)
            for each in documents
            if each.is_kind("", "ServiceAccount") and each.namespace not in self.foreign
        }
        self._names = {each.name for each in documents if each.namespace in {"", *self.left}}
        self._services = {each.name for each in documents if each.is_kind("", "Service")}
        old = "|".join(map(re.escape, sorted(self.left))) or "(?!)"
        self._host = re.compile(rf"(?<![-\w])([-\w]*)\.({old})(?![-\w])(?:(\.svc)\b|(?!\.))")
        self._reference = re.compile(rf"(^|=)({old})/([-.\w]+)$")
        self._user = re.compile(rf"(system:serviceaccounts?:)({old})(?![-\w])")

    def owns_account(self, namespace: str, name: str) -> bool:
        """Whether this ServiceAccount moves with the stream."""
        return namespace in self._inhabited or bool({(namespace, name), ("", name)} & self._accounts)

    def rewritten(self, document: Document, notes: list[Note]) -> Document:
        """The object with its mentions of the old namespaces replaced. Its own `namespace` stays."""
        if not (self.left or self.foreign) or is_definition(document):
            return document
        changed: set[str] = set()
        body = {
            key: value if key in ("apiVersion", "kind", "metadata") else self._walk(key, value, changed)
            for key, value in document.body.items()
        }
        moved = replace(document, body=body)
        if annotations := document.at(dict, "metadata", "annotations"):
            moved = moved.with_value(self._walk("", annotations, changed), "metadata", "annotations")
        if changed and not document.kind.endswith("WebhookConfiguration"):
            message = f"now names namespace {self.destination}, in: {listing(changed)}"
            notes.append(Note("changed", document.subject, message))
        return moved

    def _walk(self, key: str, value: Any, changed: set[str]) -> Any:
        """`key` is the nearest name that the value has: a field, a variable, or the flag before it."""
        if isinstance(value, dict):
            name = value.get("name")
            return {
                each: self._walk(name if each == "value" and isinstance(name, str) else each, item, changed)
                for each, item in value.items()
            }
        if isinstance(value, list):
            flags = [
                each if isinstance(each, str) and _FLAG.fullmatch(each) else key for each in ["", *value]
            ]
            return [self._walk(flag, item, changed) for flag, item in zip(flags, value, strict=False)]
        if not isinstance(value, str) or key.lower().endswith("image"):
            return value
        if (text := self._text(key, value)) != value:
            changed.add(value.partition("=")[0] if value.startswith("--") and "\n" not in value else key)
        return text

    def _text(self, key: str, text: str) -> str:
        new = self.destination
        if self._sets_namespace(key, text):
            return new
        if not any(each in text for each in (*self.left, *self.foreign)):
            return text
        text = self._user.sub(rf"\g<1>{new}", text)
        text = self._host.sub(
            lambda m: f"{m[1]}.{new}{m[3] or ''}" if m[3] or m[1] in self._services else m[0], text
        )
        text = self._reference.sub(lambda m: f"{m[1]}{new}/{m[3]}" if m[3] in self._names else m[0], text)
        return _ASSIGNMENT.sub(
            lambda m: m[1] + m[2] + new if self._sets_namespace(m[1], m[3]) else m[0], text
        )

    def _sets_namespace(self, setting: str, value: str) -> bool:
        moves = value in self.left or (value in self.foreign and _ELECTION.search(setting))
        return bool(moves and _NAMESPACE_SETTING.search(setting) and not _EXEMPTION.search(setting))
