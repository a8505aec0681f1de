"""Reading Kubernetes manifests, in YAML or JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import yaml

# A large operator's whole install stream, CRDs included, is about 10 MB and nests 40 levels.
MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200
# Anchors save typing. Beyond this they only multiply: nine lines can expand to a billion values.
MAX_ALIASED_VALUES = 1_000_000

SUFFIXES = (".yaml", ".yml", ".json")


class FileError(Exception):
    """Input cannot be used. The message names the file, the document and the field, as far as known."""


@dataclass(frozen=True)
class Document:
    """One Kubernetes object, and where it stands."""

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
    def name(self) -> str:
        metadata = self.body.get("metadata")
        return str(metadata.get("name") or "") if isinstance(metadata, dict) else ""

    def __str__(self) -> str:
        return f"{self.file}: {self.position} ({f'{self.kind} {self.name}'.strip()})"


class _Loader(yaml.CSafeLoader):
    """Reads YAML as kubectl does under strict validation: dates stay text, and a key appears once."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _error_at(key, f"{key.value!r} is set twice")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def files_at(path: Path) -> list[Path]:
    """The file itself, or the manifests directly in a directory."""
    if not path.is_dir():
        return [path]
    return sorted(
        each for each in path.iterdir() if each.suffix in SUFFIXES and not each.name.startswith(".")
    )


def read_path(path: Path) -> list[Document]:
    documents = []
    try:
        for file in files_at(path):
            with file.open("rb") as stream:
                documents += read_stream(stream, str(file))
    except OSError as error:
        raise FileError(f"{error.filename or path}: {error.strerror}") from None
    return documents


def read_stream(stream: BinaryIO, name: str) -> list[Document]:
    data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise FileError(f"{name}: is larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        _check_size(data)
        bodies = list(yaml.load_all(data, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise FileError(f"{name}: {where}{error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise FileError(f"{name}: is not YAML or JSON: {str(error).splitlines()[0]}") from None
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


def _check_size(data: bytes) -> None:
    """Bound nesting and aliases before anything is built: the C loader recurses without a limit."""
    values = aliased = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(data, _Loader):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
            values += sizes.get(event.anchor, 1)
        if len(open_collections) > MAX_DEPTH:
            raise _error_at(event, f"nests deeper than {MAX_DEPTH} levels")
        if aliased > MAX_ALIASED_VALUES:
            raise _error_at(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")


def _error_at(place: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)
