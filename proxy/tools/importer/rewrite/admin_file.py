"""The administrator's file: the rights that only an administrator can give, the CRDs, and a summary."""

import hashlib
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from proxy.manifests.documents import Document
from proxy.manifests.objects import served_by
from proxy.manifests.yaml_syntax import to_yaml
from proxy.model import names
from proxy.model.discovery import qualified
from proxy.model.messages import one_line
from proxy.routing.builtin import BUILT_IN
from proxy.tools.importer.admin import READ, WRITE, is_custom
from proxy.tools.importer.notes import listing
from proxy.tools.importer.rewrite.conversion import points_at_proxy
from proxy.tools.importer.rewrite.permissions import Permission, as_rules
from proxy.tools.importer.routes import RBAC, binding_manifest, role_manifest
from proxy.tools.importer.rules import Catalog
from proxy.validation.rights import Right

_WIDTH = 100
# Writes that the built-in `admin` role lacks for a reason.
_RISKS = {
    "endpoints": "can point a Service at another namespace's Pods",
    "endpointslices.discovery.k8s.io": "can point a Service at another namespace's Pods",
    "services/status": "can claim a load balancer's address, and so its traffic",
    "pods/status": "can give a Pod another Pod's address",
    "pods/binding": "can put a Pod on any node",
    "bindings": "can put a Pod on any node",
    "limitranges": "can lift the namespace's limits",
    "resourcequotas": "can lift the namespace's limits",
}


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


class AdminFile(NamedTuple):
    namespace: str
    definitions: list[Document]
    objects: list[Document]
    roles: list[AddedRole]

    def manifests(self) -> list[dict[str, Any]]:
        """There is no Namespace among them. Applying one would remove the labels that it was given before."""
        return [
            *(manifest for role in self.roles for manifest in role.manifests(self.namespace)),
            *(each.body for each in (*self.objects, *self.definitions)),
        ]

    def text(self) -> str:
        return "".join(map(_comment, self._summary())) + to_yaml(self.manifests())

    def _summary(self) -> Iterator[str]:
        if not self.manifests():
            yield f"There is nothing to apply. Namespace {self.namespace} can install its part alone."
            return
        yield f"A cluster administrator applies this before namespace {self.namespace} installs its part:"
        yield "  kubectl apply --server-side -f FILE"
        yield f"Namespace {self.namespace} must exist. This file neither creates nor changes it."
        if self.definitions:
            yield ""
            yield "It defines these CRDs for the whole cluster, and replaces any of the same name:"
            yield f"  {listing(each.name for each in self.definitions)}"
        for each in self.definitions:
            if url := each.at(str, "spec", "conversion", "webhook", "clientConfig", "url"):
                yield f"  Caution: {each.name} sends every namespace's objects to {url} for conversion."
        if unused := {
            qualified(e.group, e.resource) for e in served_by(self.definitions) if not e.namespaced
        }:
            yield f"These are cluster-scoped, so nobody is given a right on them: {listing(unused)}"
        if self.objects:
            yield ""
            subjects = listing(each.subject for each in self.objects)
            yield f"It creates or replaces, in {self.namespace}: {subjects}"
            yield from _cautions(qualified(e.group, BUILT_IN.plural(e.group, e.kind)) for e in self.objects)
        for role in self.roles:
            yield from self._granted(role)
        if not self.roles:
            yield "It grants no rights."
        if any(each.is_in(self.namespace) for role in self.roles for each in role.subjects):
            yield ""
            yield f"Whoever can run Pods in {self.namespace} can use the rights of its ServiceAccounts."
        if converted := [each.name for each in self.definitions if points_at_proxy(each)]:
            yield ""
            yield (
                "Conversion between these CRDs' versions fails until you opt them in, which sends every "
                f"namespace's objects to {self.namespace}. To do so, add to the proxy's chart values:"
            )
            yield "  conversion:"
            yield from (f"  - {{crd: {crd}, defaultNamespace: {self.namespace}}}" for crd in converted)

    def _granted(self, role: AddedRole) -> Iterator[str]:
        yield ""
        purpose = f", {role.purpose}" if role.purpose else ""
        if role.aggregated:
            yield f"It grants the admin of EVERY namespace, in that namespace{purpose}:"
        elif role.subjects:
            yield f"It grants {listing(map(str, role.subjects))}, in {self.namespace} only{purpose}:"
        else:
            yield f"It binds nobody to Role {role.name}. Bind the tenant to it, in {self.namespace}{purpose}:"
        yield from (f"  {line}" for line in role.lines())
        yield from _cautions(qualified(e.group, e.resource) for e in role.permissions if e.writes)


def _cautions(written: Iterable[str]) -> Iterator[str]:
    for target in sorted(_RISKS.keys() & written):
        yield f"  Caution: whoever writes {target} {_RISKS[target]}."


def _comment(line: str) -> str:
    """The input's text cannot end the comment: its line breaks are escaped."""
    text = one_line(line)
    indent = "    " if text.startswith(" ") else ""
    wrapped = textwrap.wrap(
        text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"# {each}\n" for each in wrapped) or "#\n"
