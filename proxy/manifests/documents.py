"""Reading Kubernetes manifests, in YAML or JSON."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from proxy.manifests.yaml_syntax import Reader, ReadError, Warn
from proxy.model.messages import CommandError

T = TypeVar("T")

# A large operator's whole install stream, CRDs included, is about 10 MB.
MAX_FILE_BYTES = 64 * 1024 * 1024

STDIN = "-"
SUFFIXES = (".yaml", ".yml", ".json")


class FileError(CommandError):
    """Input cannot be used. The message names the file, the document and the field, as far as known."""


@dataclass(frozen=True)
class Document:
    """One Kubernetes object, and where it stands. Aliases share values, so never edit a body in place."""

    file: str
    position: str  # Such as "document 2" or "document 1, item 3".
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body.get("kind", ""))

    @property
    def group(self) -> str:
        return str(self.body.get("apiVersion", "")).rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.at(str, "apiVersion").rpartition("/")[2]

    @property
    def name(self) -> str:
        return self.at(str, "metadata", "name")

    @property
    def namespace(self) -> str:
        return self.at(str, "metadata", "namespace")

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}".strip()

    @property
    def title(self) -> str:
        return f"{self.position} ({self.subject})"

    @property
    def is_helm_hook(self) -> bool:
        return "helm.sh/hook" in self.at(dict, "metadata", "annotations")

    def is_kind(self, group: str, *kinds: str) -> bool:
        return self.group == group and self.kind in kinds

    def at(self, type_: type[T], *path: str) -> T:
        """The value at this path, or an empty one if there is none of this type."""
        value: Any = self.body
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, type_) else type_()

    def with_value(self, value: Any, *path: str) -> Self:
        """A copy with this value at the path. None removes what is there."""

        def changed(parent: Any, key: str, *rest: str) -> dict[str, Any]:
            copy = dict(parent) if isinstance(parent, dict) else {}
            copy[key] = changed(copy.get(key), *rest) if rest else value
            if copy[key] is None:
                del copy[key]
            return copy

        return replace(self, body=changed(self.body, *path))

    def without_annotations(self, *prefixes: str) -> Self:
        annotations = self.at(dict, "metadata", "annotations")
        kept = {key: value for key, value in annotations.items() if not key.startswith(prefixes)}
        return self.with_value(kept or None, "metadata", "annotations")

    def __str__(self) -> str:
        return f"{self.file}: {self.title}"


def files_at(path: Path) -> list[Path]:
    """The file itself, or the manifests directly in a directory."""
    try:
        if not path.is_dir():
            return [path]
        return sorted(each for each in path.iterdir() if each.suffix in SUFFIXES and each.name[0] != ".")
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None


def read_named(name: str, warn: Warn) -> list[Document]:
    """What a command line names: a file, a directory or standard input."""
    if name == STDIN:
        return read_stream(sys.stdin.buffer, "stdin", warn)
    return [document for file in files_at(Path(name)) for document in read_file(file, warn)]


def read_file(file: Path, warn: Warn, reader: type[Reader] = Reader) -> list[Document]:
    try:
        with file.open("rb") as stream:
            return read_stream(stream, str(file), warn, reader)
    except OSError as error:
        raise FileError(f"{file}: {error.strerror}") from None


def read_stream(stream: BinaryIO, name: str, warn: Warn, reader: type[Reader] = Reader) -> list[Document]:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise FileError(f"{name}: is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        bodies = reader(data, lambda warning: warn(f"{name}: {warning}")).documents()
    except ReadError as error:
        raise FileError(f"{name}: {error}") from None
    return [
        document
        for number, body in enumerate(bodies, start=1)
        if body is not None
        for document in _objects(name, f"document {number}", body)
    ]


def _objects(name: str, position: str, body: Any) -> Iterator[Document]:
    if not isinstance(body, dict) or not isinstance(body.get("kind"), str):
        raise FileError(f"{name}: {position}: kind: required; this is not a Kubernetes object")
    if not (body["kind"].endswith("List") and "items" in body):
        yield Document(name, position, body)
        return
    if not isinstance(body["items"], list | None):
        raise FileError(f"{name}: {position}: items: must be a list")
    for number, item in enumerate(body["items"] or [], start=1):
        if isinstance(item, dict) and body["kind"] != "List":  # Items of a typed list may omit their type.
            item = {"apiVersion": body.get("apiVersion"), "kind": body["kind"].removesuffix("List"), **item}
        yield from _objects(name, f"{position}, item {number}", item)
