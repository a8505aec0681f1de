"""Who applies each object that is neither RBAC nor a webhook configuration."""

from dataclasses import replace

from proxy.manifests.documents import Document
from proxy.manifests.objects import is_definition
from proxy.model import names
from proxy.routing.builtin import BUILT_IN_GROUPS
from proxy.tools.importer.admin import admin_may, is_custom
from proxy.tools.importer.backends import CERT_MANAGER
from proxy.tools.importer.notes import Note, listing
from proxy.tools.importer.rewrite.relocation import Relocation
from proxy.tools.importer.rewrite.workloads import Workload, is_workload
from proxy.tools.importer.rules import Catalog
from proxy.tools.importer.webhooks import BOOKKEEPING

_SET_BY_THE_SERVER = (
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
)
# Other projects' cluster-scoped kinds and groups that charts often hold, and whose names do not say so.
_CLUSTER_SCOPED = {
    "ConstraintTemplate",
    "GatewayClass",
    "SecurityContextConstraints",
    "VolumeSnapshotClass",
    "constraints.gatekeeper.sh",
    names.POLICY_KIND,
}


class Placement:
    def __init__(
        self, documents: list[Document], move: Relocation, catalog: Catalog, notes: list[Note]
    ) -> None:
        self._move, self._catalog, self._notes = move, catalog, notes
        self._namespaced = {(each.group, each.kind): each.namespaced for each in catalog.discovery.served}
        self._issuers = {each.name for each in documents if each.is_kind(CERT_MANAGER, "ClusterIssuer")}
        self._priorities = {each.name for each in documents if each.kind == "PriorityClass"}
        self.definitions: list[Document] = []
        self.tenant: list[Document] = []
        self.administrator: list[Document] = []  # In the namespace, but not for `admin` to write.
        self._taken: dict[tuple[str, ...], str] = {}
        for document in documents:
            self._place(document)

    def _place(self, document: Document) -> None:
        document = replace(document, body={k: v for k, v in document.body.items() if k != "status"})
        metadata = document.at(dict, "metadata")
        kept = {key: value for key, value in metadata.items() if key not in _SET_BY_THE_SERVER}
        document = document.with_value(kept, "metadata")
        if is_definition(document):
            document = document.with_value(None, "metadata", "namespace")
            self.definitions.append(document.without_annotations(*BOOKKEEPING))
        elif document.is_kind("", "Namespace"):
            self._namespace(document)
        elif objection := self._objection(document := self._detached(document)):
            self._notes.append(Note("dropped", document.subject, objection))
        else:
            moved = self._move.rewritten(document, self._notes)
            moved = moved.with_value(self._move.destination, "metadata", "namespace")
            resource = self._catalog.discovery.plural(moved.group, moved.kind)
            if is_custom(moved.group) or admin_may("create", moved.group, resource):
                self.tenant.append(moved)
            else:
                self.administrator.append(moved.without_annotations(*BOOKKEEPING))
                self._notes.append(Note("changed", moved.subject, "only the administrator can apply it"))

    def _namespace(self, document: Document) -> None:
        """A Namespace is dropped. Its labels could exempt the tenant from the cluster's policies."""
        labels = document.at(dict, "metadata", "labels")
        annotations = document.without_annotations(*BOOKKEEPING).at(dict, "metadata", "annotations")
        written = [
            f"{k}={v}" for k, v in (labels | annotations).items() if not k.startswith("app.kubernetes.io/")
        ]
        if written:
            message = (
                f"its labels and annotations are not put on {self._move.destination}: {listing(written)}"
            )
            self._notes.append(Note("changed", document.subject, message))

    def _detached(self, document: Document) -> Document:
        """The object without its references to the stream's cluster-scoped objects, which will not exist."""
        if document.is_kind(CERT_MANAGER, "ClusterIssuer"):
            self._notes.append(Note("changed", document.subject, "it became an Issuer"))
            return document.with_value("Issuer", "kind")
        issuer = [document.at(str, "spec", "issuerRef", key) for key in ("kind", "name")]
        if document.group == CERT_MANAGER and issuer[0] == "ClusterIssuer" and issuer[1] in self._issuers:
            return document.with_value("Issuer", "spec", "issuerRef", "kind")
        if (
            is_workload(document)
            and (pods := Workload(document)).spec.priority_class_name in self._priorities
        ):
            message = f"it no longer has PriorityClass {pods.spec.priority_class_name}, which is dropped"
            self._notes.append(Note("changed", document.subject, message))
            return pods.with_spec("priorityClassName", None)
        return document

    def _objection(self, document: Document) -> str | None:
        group, kind, namespace = document.group, document.kind, document.namespace
        if kind == "APIService":
            return "it would serve an API to the whole cluster; that API will not be available"
        if (group, kind) not in self._namespaced and (group, kind) != (names.GROUP, names.KIND):
            if self._catalog.complete:
                return "the cluster does not serve its kind"
            if group in BUILT_IN_GROUPS or "." not in group:
                return "its kind is not one of Kubernetes' stable, namespaced ones"
            if {kind, group} & _CLUSTER_SCOPED or (
                kind.startswith("Cluster") and kind != "Cluster" and not namespace
            ):
                return "it seems to be cluster-scoped; if not, add its CRD to the input, or --kubeconfig"
        if not self._namespaced.get((group, kind), True):
            return "it is cluster-scoped"
        if namespace in self._move.foreign:
            return f"it belongs in namespace {namespace}"
        first = self._taken.setdefault((group, kind, document.name), namespace or self._move.destination)
        if document.name and first != (namespace or self._move.destination):
            return f"it was in namespace {namespace}, and the one from {first} has its name"
        return None
