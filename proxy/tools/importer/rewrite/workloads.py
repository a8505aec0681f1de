"""The objects that run Pods: what their templates show, and which Jobs would fail in a tenant's namespace."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

from msgspec import Struct

from proxy.manifests.documents import Document
from proxy.manifests.objects import typed
from proxy.tools.importer.notes import Note, listing
from proxy.tools.importer.rewrite.permissions import Access

# Where each kind keeps its Pod template.
_TEMPLATES = {
    ("", "Pod"): (),
    ("", "ReplicationController"): ("spec", "template"),
    **{("apps", k): ("spec", "template") for k in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")},
    ("batch", "Job"): ("spec", "template"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
}
_WATCH_SETTING = re.compile(
    r"watch.*namespace|^-+((k8s|kube|kubernetes)[-._])?namespaces?$|namespaces?.to.watch", re.IGNORECASE
)
_MAX_SETTING = 4096
_VARIABLE = re.compile(r"\$\((\w+)\)")


class _Variable(Struct, rename="camel"):
    name: str
    value: Any = None
    value_from: Any = None


class _Mount(Struct, rename="camel"):
    name: str
    mount_path: str = ""
    sub_path: str | None = None


class _Container(Struct, rename="camel"):
    command: list[Any] | None = None
    args: list[Any] | None = None
    env: list[_Variable] | None = None
    volume_mounts: list[_Mount] | None = None


class _PodSpec(Struct, rename="camel"):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[dict[str, Any]] | None = None
    service_account_name: str | None = None
    service_account: str | None = None
    priority_class_name: str | None = None


class Workload:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._path = _TEMPLATES[document.group, document.kind]
        self.labels = document.at(dict, *self._path, "metadata", "labels")
        identity = {"kind": document.kind, "metadata": {"name": document.name}}
        spec = identity | document.at(dict, *self._path, "spec")
        self.spec = typed(Document(document.file, f"the Pod's spec in {document.position}", spec), _PodSpec)
        self.account = self.spec.service_account_name or self.spec.service_account or "default"
        self._containers = [*(self.spec.init_containers or ()), *(self.spec.containers or ())]

    def __str__(self) -> str:
        return self.document.subject

    @cached_property
    def words(self) -> list[str]:
        """Its containers' command lines."""
        lines = (line or () for each in self._containers for line in (each.command, each.args))
        return [word for line in lines for argument in line for word in str(argument).split()]

    @cached_property
    def settings(self) -> dict[str, str]:
        """The values of its flags and variables, by name. One that only the running Pod knows is empty."""
        settings: dict[str, str] = {}

        def expanded(text: str) -> str:
            return _VARIABLE.sub(lambda found: settings.get(found[1]) or found[0], text)

        for variable in (variable for each in self._containers for variable in each.env or ()):
            match variable.value_from:
                case {"fieldRef": {"fieldPath": "metadata.namespace"}}:
                    settings[variable.name] = self.document.namespace
                case _:
                    # A value that others repeat would otherwise double with each of them.
                    settings[variable.name] = expanded(str(variable.value or ""))[:_MAX_SETTING]
        for word, following in pairwise([*self.words, "-"]):
            if word.startswith("-"):
                flag, equals, value = word.partition("=")
                settings[flag] = expanded(value if equals or following.startswith("-") else following)
        return settings

    @property
    def watch_settings(self) -> dict[str, str]:
        """Those that seem to say which namespaces it watches."""
        return {name: value for name, value in self.settings.items() if _WATCH_SETTING.search(name)}

    def watches_only(self, namespace: str) -> bool:
        return namespace in self.watch_settings.values()

    def mount_paths(self, volume: object) -> list[str]:
        return [mount.mount_path.rstrip("/") for mount in self._mounts(volume)]

    def sub_paths(self, volume: object) -> list[str]:
        return [mount.sub_path for mount in self._mounts(volume) if mount.sub_path]

    def _mounts(self, volume: object) -> list[_Mount]:
        return [
            mount for each in self._containers for mount in each.volume_mounts or () if mount.name == volume
        ]

    @cached_property
    def mentions(self) -> set[str]:
        """All that could be the name of an object in its Pods' spec."""
        return set(
            re.findall(r"[-.\w]+", json.dumps(self.document.at(dict, *self._path, "spec"), default=str))
        )

    def with_spec(self, key: str, value: Any) -> Document:
        """With one field of the Pod's spec replaced."""
        return self.document.with_value(value, *self._path, "spec", key)

    @property
    def pod(self) -> dict[str, Any]:
        """The Pod's spec, as written."""
        return self.document.at(dict, *self._path, "spec")

    def with_pod(self, spec: dict[str, Any]) -> Document:
        return self.document.with_value(spec, *self._path, "spec")


def is_workload(document: Document) -> bool:
    return (document.group, document.kind) in _TEMPLATES


def workloads_in(documents: Iterable[Document]) -> list[Workload]:
    return [Workload(each) for each in documents if is_workload(each)]


def behind(service: str, documents: list[Document]) -> Iterator[Workload]:
    """The workloads whose Pods a Service selects."""
    services = (each for each in documents if each.is_kind("", "Service") and each.name == service)
    selectors = [selector for each in services if (selector := each.at(dict, "spec", "selector"))]
    for workload in workloads_in(documents):
        if any(selector.items() <= workload.labels.items() for selector in selectors):
            yield workload


def certgen_secret(job: Workload) -> str | None:
    """The Secret that this makes, if it is kube-webhook-certgen's `create`."""
    return job.settings.get("--secret-name") if _is_certgen(job, "create", "--host") else None


def _is_certgen(job: Workload, command: str, flag: str) -> bool:
    return command in job.words and {flag, "--secret-name"} <= job.settings.keys()


def without_futile_jobs(
    documents: list[Document], access: Mapping[str, Access], notes: list[Note]
) -> list[Document]:
    kept = []
    for document in documents:
        if document.is_kind("batch", "Job"):
            job = Workload(document)
            if reason := _futility(job, access.get(job.account, Access())):
                notes.append(Note("dropped", str(job), reason))
                continue
        kept.append(document)
    return kept


def _futility(job: Workload, access: Access) -> str | None:
    """Why this Job would fail, if it would. A Job that fails also fails a Helm install."""
    if _is_certgen(job, "patch", "--webhook-name"):
        return "it would patch a webhook configuration, and the route follows the CA by itself"
    lost = listing(each.resource for each in access.lost if each.writes)
    if lost and not access.is_editor and not any(each.writes for each in access.kept):
        return f"all that it could write is cluster-scoped: {lost}"
    return None
