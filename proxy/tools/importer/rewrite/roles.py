"""The stream's RBAC, confined to one namespace.

Nobody may create or bind a Role with a right that they lack. So each role becomes two Roles: the tenant's,
with what the built-in `admin` holds, and the administrator's, with the rest. Rights on custom resources are
always in the second. That way the tenant's Role does not depend on which CRDs are in the input, and Helm
keeps a chart's `crds/` from a post-renderer.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from pydantic import ValidationError

from proxy.manifests.documents import Document, FileError
from proxy.manifests.objects import typed
from proxy.model.discovery import Discovery
from proxy.model.names import ANY
from proxy.model.schema import problems_of
from proxy.model.webhook import LabelSelector
from proxy.routing.selectors import selects, terms_of
from proxy.tools.importer.admin import admin_may
from proxy.tools.importer.notes import Level, Note, listing
from proxy.tools.importer.rewrite.admin_file import AddedRole, Subject
from proxy.tools.importer.rewrite.permissions import (
    Access,
    Confined,
    PolicyRule,
    as_rules,
    custom_resources_in,
)
from proxy.tools.importer.rewrite.relocation import Relocation
from proxy.tools.importer.routes import RBAC, binding_manifest, role_manifest

_ACCOUNTS = "system:serviceaccounts:"
_BINDABLE = ("admin", "edit", "view")  # The built-in roles that `admin` covers.
_CLUSTER_ADMIN = {
    "apiVersion": f"{RBAC}/v1",
    "kind": "ClusterRole",
    "metadata": {"name": "cluster-admin"},
    "rules": [{"apiGroups": [ANY], "resources": [ANY], "verbs": [ANY]}],
}


class _Aggregation(Struct, rename="camel"):
    cluster_role_selectors: list[dict[str, Any]] | None = None


class _Role(Struct, rename="camel"):
    rules: list[PolicyRule] | None = None
    aggregation_rule: _Aggregation | None = None


class _Reference(Struct):
    kind: str
    name: str
    namespace: str | None = None


class _Binding(Struct, rename="camel"):
    role_ref: _Reference
    subjects: list[_Reference] | None = None


@dataclass(eq=False)
class _Split:
    """One role, and those whom its bindings name."""

    document: Document
    rules: Confined
    bindings: list[tuple[Document, list[Subject]]] = field(default_factory=list)


def is_rbac(document: Document) -> bool:
    return document.is_kind(RBAC, "Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")


class Roles:
    def __init__(
        self, documents: list[Document], move: Relocation, discovery: Discovery, notes: list[Note]
    ) -> None:
        self._move, self._notes = move, notes
        self.manifests: list[dict[str, Any]] = []  # The tenant's.
        self.added: list[AddedRole] = []  # The administrator's.
        self.access: defaultdict[str, Access] = defaultdict(Access)  # By ServiceAccount.
        self._taken: set[tuple[str, str]] = set()
        # Whatever already was in the right place has the first choice of names.
        documents = sorted(
            documents, key=lambda each: ("Cluster" in each.kind, each.namespace != move.destination)
        )
        self._roles = [each for each in documents if each.kind.endswith("Role")]
        self._discovery = discovery
        self._named = custom_resources_in(e for role in self._roles for e in typed(role, _Role).rules or ())
        self._splits = [self._split(each) for each in self._roles]
        for binding in (each for each in documents if each.kind.endswith("Binding")):
            self._bind(binding)
        for split in self._splits:
            self._divide(split)

    def _split(self, role: Document) -> _Split:
        return _Split(role, Confined(self._rules(role), self._discovery, self._named))

    def _rules(self, role: Document) -> list[PolicyRule]:
        """A role's rules, and those of the stream's ClusterRoles that it aggregates, at any depth."""
        members = [role]
        rules: list[PolicyRule] = []
        for member in members:
            written = typed(member, _Role)
            if not written.aggregation_rule:  # Otherwise Kubernetes overwrites its rules.
                rules += written.rules or ()
                continue
            for selector in written.aggregation_rule.cluster_role_selectors or ():
                members += [each for each in self._selected(selector, member) if each not in members]
        if role.at(dict, "aggregationRule"):
            selected = listing(each.name for each in members[1:]) or "none"
            self._note("changed", role, f"it now aggregates only these ClusterRoles of the input: {selected}")
        return rules

    def _selected(self, selector: dict[str, Any], role: Document) -> list[Document]:
        try:
            terms = terms_of(LabelSelector.model_validate(selector))
        except ValidationError as error:
            raise FileError(f"{role}: {problems_of(error, 'aggregationRule')[0]}") from None
        return [
            each
            for each in self._roles
            if each.kind == "ClusterRole"
            and selects(terms, {k: str(v) for k, v in each.at(dict, "metadata", "labels").items()})
        ]

    def _bind(self, document: Document) -> None:
        binding = typed(document, _Binding)
        role, is_cluster_wide = binding.role_ref, document.kind == "ClusterRoleBinding"
        split = self._find(role, document)
        if not split and not (role.kind == "ClusterRole" and role.name in _BINDABLE):
            self._note(
                "dropped", document, f"{role.kind} {role.name} is not in the input, so it is not granted"
            )
            return
        if not (subjects := self._subjects(document, binding.subjects or [])):
            return
        for each in subjects:
            if each.kind == "ServiceAccount" and each.is_in(self._move.destination):
                access = self.access[each.name]
                access.was_cluster_wide |= is_cluster_wide
                access.kept |= split.rules.kept if split else set()
                access.lost |= split.rules.lost if split else set()
                access.is_editor |= not split and role.name != "view"
        if split:
            split.bindings.append((document, subjects))
        else:
            self._note_confinement(document)
            self._add_binding(document, role.kind, role.name, subjects)

    def _find(self, role: _Reference, binding: Document) -> _Split | None:
        places = ("", binding.namespace or self._move.destination)
        found = [
            each
            for each in self._splits
            if (each.document.kind, each.document.name) == (role.kind, role.name)
            and (role.kind == "ClusterRole" or each.document.namespace in places)
        ]
        if not found and (role.kind, role.name) == ("ClusterRole", "cluster-admin"):
            built_in = Document(binding.file, binding.position, _CLUSTER_ADMIN)
            self._splits.append(self._split(built_in))
            return self._splits[-1]
        return min(found, key=lambda each: each.document.is_helm_hook != binding.is_helm_hook, default=None)

    def _subjects(self, binding: Document, written: list[_Reference]) -> list[Subject]:
        """A subject from another namespace stays only in a RoleBinding of the operator's own namespace."""
        here, subjects, outsiders = self._move.destination, [], []
        keeps_outsiders = binding.kind == "RoleBinding" and binding.namespace not in self._move.foreign
        for each in written:
            namespace = (each.namespace or binding.namespace) if each.kind == "ServiceAccount" else ""
            if each.kind == "ServiceAccount" and self._move.owns_account(namespace, each.name):
                subjects.append(Subject(each.kind, each.name, here))
            elif each.kind == "Group" and each.name in {_ACCOUNTS + n for n in (here, *self._move.left)}:
                subjects.append(Subject(each.kind, _ACCOUNTS + here))
            elif keeps_outsiders:
                subjects.append(Subject(each.kind, each.name, namespace))
            else:
                outsiders.append(str(Subject(each.kind, each.name, namespace)))
        if not subjects:
            self._note(
                "dropped", binding, f"it binds nobody in the namespace: {listing(outsiders) or 'none'}"
            )
        elif outsiders:
            self._note("changed", binding, f"removed subjects outside the namespace: {listing(outsiders)}")
        guests = listing(str(each) for each in subjects if not each.is_in(here))
        if guests and binding.namespace in self._move.left:
            self._note("check", binding, f"it now gives these outsiders rights in {here}: {guests}")
        return list(dict.fromkeys(subjects))

    def _divide(self, split: _Split) -> None:
        role = split.document
        if not split.bindings and (role.kind == "ClusterRole" or role.namespace in self._move.foreign):
            self._note("dropped", role, "nothing in the namespace is bound to it")
            return
        if not split.rules.kept:
            reason = "; ".join(split.rules.changes()) or "it has none"
            self._note("dropped", role, f"no rule is left: {reason}")
            for binding, _ in split.bindings:
                self._note("dropped", binding, f"{role.subject} is dropped")
            return
        name = self._free_name("Role", role)
        if (role.kind, role.name) != ("Role", name):
            self._note("changed", role, f"it became Role {name}")
        for binding, _ in split.bindings:
            self._note_confinement(binding)
        self._emit(split, name)

    def _emit(self, split: _Split, name: str) -> None:
        role, here = split.document, self._move.destination
        for change in split.rules.changes():
            self._note("changed", role, change)
        if held := {each for each in split.rules.kept if admin_may(each.verb, each.group, each.resource)}:
            self.manifests.append(role_manifest(self._metadata(role, name), as_rules(held)))
            for binding, subjects in split.bindings:
                self._add_binding(binding, "Role", name, subjects)
        if beyond := split.rules.kept - held:
            named = dict.fromkeys(each for _, subjects in split.bindings for each in subjects)
            if own := [each for each in named if each.is_in(here)]:
                self.added.append(AddedRole(f"{name}:granted", own, beyond))
                self._note(
                    "changed", role, f"the administrator grants what admin lacks, as Role {name}:granted"
                )
            if not own or len(own) < len(named):
                lacking = listing(each.resource for each in beyond)
                self._note("changed", role, f"nobody outside the namespace gets what admin lacks: {lacking}")

    def _note_confinement(self, binding: Document) -> None:
        if binding.kind == "ClusterRoleBinding" or binding.namespace in self._move.foreign:
            self._note("changed", binding, f"it now applies in namespace {self._move.destination} only")

    def _add_binding(self, binding: Document, kind: str, role: str, subjects: list[Subject]) -> None:
        metadata = self._metadata(binding, self._free_name("RoleBinding", binding))
        self.manifests.append(binding_manifest(metadata, kind, role, [each.manifest() for each in subjects]))

    def _free_name(self, kind: str, document: Document) -> str:
        name, origin = document.name, document.namespace if document.kind == kind else "cluster"
        while (kind, name) in self._taken:
            name += f"-{origin or 2}"
        self._taken.add((kind, name))
        return name

    def _metadata(self, document: Document, name: str) -> dict[str, Any]:
        """Its labels and annotations stay, since Helm's hooks and kustomize depend on them."""
        kept = {
            key: value for key in ("labels", "annotations") if (value := document.at(dict, "metadata", key))
        }
        return {"name": name, "namespace": self._move.destination, **kept}

    def _note(self, level: Level, document: Document, message: str) -> None:
        self._notes.append(Note(level, document.subject, message))
