"""The administrator's file: a summary in comments, and then the objects."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from proxy.manifests.documents import Document, one_line
from proxy.manifests.objects import served_by
from proxy.manifests.yaml_syntax import to_yaml
from proxy.model.discovery import qualified
from proxy.routing.builtin import BUILT_IN
from proxy.tools.importer.notes import listing
from proxy.tools.importer.rewrite.conversion import points_at_proxy
from proxy.tools.importer.rewrite.grants import AddedRole
from proxy.tools.importer.rewrite.objects import subject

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
            yield f"It creates or replaces, in {self.namespace}: {listing(map(subject, self.objects))}"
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
