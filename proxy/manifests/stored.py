"""Opening route files that were written for releases before 0.3.0.

Those releases read YAML by PyYAML's rules. To them `sidecar: y` was text, and the key `y` was not "true".
Read as kubectl reads it, such a file would be refused, or its routes would select other objects. So a route
file that is valid by the old rules keeps its old meaning, and each place where kubectl's differs gets a
warning that says what to write. Any other file is read as every command reads it.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml

from proxy.manifests.documents import Document, FileError, files_at, read_file
from proxy.manifests.yaml_syntax import TAG, Reader, Warn, placed

T = TypeVar("T")

_NOT_TEXT = {TAG + each for each in ("null", "bool", "int", "float", "binary")}


class _OldReader(Reader):
    _pyyaml: Any = yaml.SafeLoader("")

    def _check_spelling(self, event: Any) -> None:
        if not self._text.startswith("{"):  # kubectl would read it as JSON.
            super()._check_spelling(event)

    def _read(self, text: str) -> list[Any]:
        return self._yaml_documents(text)

    def _refuse(self, problem: str, mark: Any) -> None:
        self._warn(placed(problem, mark))

    def _scalar(self, event: Any) -> Any:
        new, old = super()._scalar(event), self._old_scalar(event)
        return new if new == old else self._kept(old, new, event)

    def _key(self, value: Any, event: Any) -> str:
        new = super()._key(value, event)
        old = str(self._old_scalar(event) if type(event) is yaml.ScalarEvent else value)
        return new if new == old else self._kept(old, new, event)

    def _merged(self, value: Any, own: set[str], mark: Any) -> dict[str, Any]:
        merged = super()._merged(value, own, mark)
        for key in sorted(own & merged.keys()):
            self._warn(placed(f"kubectl would let `<<` replace {key!r}; move `<<` above that key", mark))
            del merged[key]
        return merged

    def _old_scalar(self, event: Any) -> Any:
        tag = event.tag
        if tag in (None, "!"):
            tag = self._pyyaml.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag in _NOT_TEXT:
            with suppress(ValueError, LookupError):  # PyYAML takes `0x_` for a number, and then fails.
                return self._pyyaml.yaml_constructors[tag](self._pyyaml, yaml.ScalarNode(tag, event.value))
        return event.value

    def _kept(self, old: T, new: object, event: Any) -> T:
        ours, kubectls = (json.dumps(each, default=lambda _: "binary data")[:80] for each in (old, new))
        message = f"read as {ours}, where kubectl and `check` read {kubectls}; write the one that you mean"
        self._warn(placed(message, event.start_mark))
        return old


def read_route_files(path: Path, use: Callable[[list[Document]], T], warn: Warn) -> T:
    """What `use` makes of the files at this path. It raises FileError if they are not valid."""
    documents: dict[Path, list[Document]] = {}
    warnings: dict[Path, list[str]] = {}
    old_errors: dict[Path, FileError] = {}  # Of the files that were then read again, by kubectl's rules.

    def read(file: Path, reader: type[Reader]) -> None:
        warnings[file] = []
        documents[file] = read_file(file, warnings[file].append, reader)

    try:
        for file in files_at(path):
            try:
                read(file, _OldReader)
            except FileError:
                read(file, Reader)
        while True:
            try:
                return use([each for found in documents.values() for each in found])
            except FileError as error:
                faulty = next((each for each in documents if str(error).startswith(f"{each}: ")), path)
                if faulty in old_errors or not warnings.get(faulty):  # The rules are not the cause.
                    raise old_errors.get(faulty, error) from None
                old_errors[faulty] = error
                read(faulty, Reader)
                warnings[faulty].append(f"{error}; so this whole file is read by kubectl's rules")
    finally:
        for warning in (each for found in warnings.values() for each in found):
            warn(warning)
