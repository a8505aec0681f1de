"""The rights that only an administrator can give."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from proxy.manifests.documents import Document
from proxy.manifests.objects import served_by
from proxy.model import names
from proxy.model.discovery import qualified
from proxy.tools.importer.admin import READ, WRITE, is_custom
from proxy.tools.importer.rewrite.permissions import Permission, as_rules
from proxy.tools.importer.routes import RBAC, binding_manifest, role_manifest
from proxy.tools.importer.rules import Catalog
from proxy.validation.rights import Right


class Subject(NamedTuple):
    kind: str
    name: str
    namespace: str = ""  # Of a ServiceAccount.

    def __str__(self) -> str:
        return f"{self.kind} {f'{self.namespace}/{self.name}'.removeprefix('/')}"

    def is_in(self, namespace: str) -> bool:
        return self.namespace == namespace or self == ("Group", f"system:serviceaccounts:{namespace}", "")

    def manifest(self) -> dict[str, str]:
        home = {"namespace": self.namespace} if self.kind == "ServiceAccount" else {"apiGroup": RBAC}
        return {"kind": self.kind, "name": self.name, **home}


class AddedRole(NamedTuple):
    """A Role in the administrator's file, and its binding if it has subjects."""

    name: str
    subjects: list[Subject]
    permissions: set[Permission]
    purpose: str = ""
    aggregated: bool = False  # Then it is a ClusterRole that becomes part of `admin`, in every namespace.

    def manifests(self, namespace: str) -> list[dict[str, Any]]:
        rules = as_rules(self.permissions)
        if self.aggregated:
            metadata: dict[str, Any] = {"name": self.name, "labels": {f"{RBAC}/aggregate-to-admin": "true"}}
            return [role_manifest(metadata, rules) | {"kind": "ClusterRole"}]
        metadata = {"name": self.name, "namespace": namespace}
        binding = binding_manifest(metadata, "Role", self.name, [each.manifest() for each in self.subjects])
        return [role_manifest(metadata, rules), *([binding] if self.subjects else [])]

    def lines(self) -> Iterator[str]:
        """Its rules in words."""
        for rule in as_rules(self.permissions):
            targets = ", ".join(qualified(rule["apiGroups"][0], each) for each in rule["resources"])
            only = f" (only {', '.join(rule['resourceNames'])})" if "resourceNames" in rule else ""
            verbs = (
                ", ".join(rule["verbs"]).replace(", ".join(READ), "read").replace(", ".join(WRITE), "write")
            )
            yield f"{verbs}: {targets}{only}"


def tenant_permissions(
    definitions: list[Document], objects: list[Document], rights: Iterable[Right], catalog: Catalog
) -> dict[str, set[Permission]]:
    """By purpose, what the tenant needs to use these CRDs, to apply these objects and to pass the guard.

    Only custom resources count. The rights on Kubernetes' own stay as the built-in role has them.
    """
    served = [each for each in served_by(definitions) if each.namespaced and is_custom(each.group)]
    own = {Permission(each.group, each.resource, verb) for each in served for verb in READ + WRITE}
    own |= {
        Permission(each.group, f"{each.resource}/scale", verb)
        for each in served
        for verb in ("get", "update", "patch")
        if "scale" in each.subresources
    }
    needed = {
        Permission(each.group, catalog.discovery.plural(each.group, each.kind), verb)
        for each in objects
        for verb in (*READ, "create", "update", "patch", "delete")
    }
    needed |= {
        Permission(right.group, f"{right.resource}/{right.subresource}".removesuffix("/"), right.verb)
        for right in rights
    }
    further = {each for each in needed if is_custom(each.group)} - own
    return {"to use the CRDs": own, "to apply the tenant's objects and routes": further}


def role_name(namespace: str, permissions: set[Permission]) -> str:
    """A role is named after its rules, so that one import never takes away what another one granted."""
    digest = hashlib.sha256(repr(sorted(permissions)).encode()).hexdigest()[:8]
    return f"{names.PROXY}-import:{namespace}:{min(permissions).group}:{digest}"
