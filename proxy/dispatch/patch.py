"""JSON Patch as the API server applies it.

That is more lenient than RFC 6902, and real webhooks rely on it: `replace` adds a missing key, indexes
may be negative, a missing value or a missing key is null, and a path's first segment is never read.

Most patches change a small part of an object, so the fields that no operation names are never decoded.
"""

import re
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from proxy.backend.errors import BadAnswerError
from proxy.budgets.errors import LimitError
from proxy.dispatch.errors import PatchError
from proxy.model import wire
from proxy.model.admission import JSON_PATCH
from proxy.routing.policy import NamespacePolicy
from proxy.telemetry.calls import MAX_PATH_LENGTH, MAX_PATHS

# Both are what the API server allows a client's own JSON Patch.
MAX_OPERATIONS = 10_000
MAX_COPIED_BYTES = 3 * 1024 * 1024
# Inserting into a list moves what follows. This many moves take some tens of milliseconds.
MAX_MOVED_ITEMS = 50_000_000
# Not counting what is folded, which leaves at most 628 levels. Every supported Python can encode this many.
MAX_PATCHED_DEPTH = 750
_TOO_DEEP = f"the patch nests the object deeper than {MAX_PATCHED_DEPTH} levels"
# Fields are set aside on this many levels, as in /metadata/managedFields. Each level is one more pass.
_LEVELS_SET_ASIDE = 2

Container = dict[str, Any] | list[Any]

_INDEX = re.compile(r"[-+]?[0-9]{1,18}")
_operations: "msgspec.json.Decoder[list[dict[str, Any] | None] | None]" = msgspec.json.Decoder(
    list[dict[str, Any] | None] | None, float_hook=msgspec.Raw
)
_canonical = msgspec.json.Encoder(order="sorted").encode


class Change(NamedTuple):
    """Where a patch changes an object. It holds none of the values."""

    paths: tuple[str, ...]
    more_paths: int

    def __str__(self) -> str:
        return ", ".join(self.paths) + (f" and {self.more_paths} more" if self.more_paths else "")


def change_of(patch: bytes) -> Change:
    """For a patch that has applied. It is read as it was then, so this cannot fail."""
    paths: dict[str, None] = {}
    for each in filter(None, wire.decode(_operations, wire.fold(patch)) or ()):
        if each["op"] == "move":
            paths[each["from"]] = None
        if each["op"] != "test":
            paths[each["path"]] = None
    kept = tuple(path[:MAX_PATH_LENGTH] or "/" for path in islice(paths, MAX_PATHS))
    return Change(kept, len(paths) - len(kept))


class Patches:
    """The patches of one review. The API server gets them concatenated, so they share its limits."""

    def __init__(self, policy: NamespacePolicy) -> None:
        self._policy, self._bytes_left = policy, policy.limits.max_answer_bytes
        self._copy_bytes_left = MAX_COPIED_BYTES
        self._parts: list[bytes] = []

    def apply(
        self, patch: bytes, target: bytes | msgspec.Raw, type_: str | None = JSON_PATCH
    ) -> bytes | None:
        """Add a patch. Returns the patched object, or None if it is unchanged. An error adds nothing."""
        try:
            operations = wire.decode(_operations, wire.fold(patch))
        except wire.MalformedError as error:
            raise BadAnswerError(f"the patch cannot be read: {error}") from None
        if not operations:
            return None
        try:
            document = _Document(target, operations[:MAX_OPERATIONS])
        except wire.MalformedError as error:
            raise PatchError(f"the object cannot be read: {error}") from None
        if document.root is None:
            raise PatchError("the patch does not apply: this operation has no object to modify")
        if type_ != JSON_PATCH:
            raise BadAnswerError(f"response.patchType must be {JSON_PATCH}")
        if len(operations) > MAX_OPERATIONS:
            raise LimitError(f"the patch has more than {MAX_OPERATIONS} operations")
        if len(patch) > self._bytes_left:
            setting = self._policy.how_to_raise("max_answer_bytes")
            raise LimitError(f"the review's patches are too large together ({setting})")

        before = _canonical(document.root)
        after = document.apply(operations)
        if document.copied_bytes > self._copy_bytes_left:
            raise LimitError(f"the review's patches copy more than {MAX_COPIED_BYTES} bytes together")
        self._bytes_left -= len(patch)
        self._copy_bytes_left -= document.copied_bytes
        self._parts.append(patch.strip()[1:-1])
        return None if after == before else document.whole()

    def concatenated(self) -> bytes | None:
        return b"[" + b",".join(self._parts) + b"]" if self._parts else None


class _Document:
    """An object for some operations. `root` lacks the fields that they cannot reach, which are set aside."""

    def __init__(self, target: bytes | msgspec.Raw, operations: list[dict[str, Any] | None]) -> None:
        self.copied_bytes = 0
        self._moves_left = MAX_MOVED_ITEMS
        self._aside: list[tuple[dict[str, Any], dict[str, msgspec.Raw]]] = []  # Each beside its mapping.
        paths = {
            path
            for each in filter(None, operations)
            for path in (each.get("path"), each.get("from"))
            if isinstance(path, str)
        }
        starts = [_keys(path, _LEVELS_SET_ASIDE + 1)[:_LEVELS_SET_ASIDE] for path in paths]
        self.root = self._read(target, starts)

    def _read(self, value: bytes | msgspec.Raw, paths: list[list[str]]) -> Any:
        """A value at which a path ends is read whole, since it may be replaced, moved or tested."""
        if [] in paths or bytes(memoryview(value)[:1]) != b"{":
            return wire.decode(wire.verbatim, wire.fold(bytes(value)))
        below: dict[str, list[list[str]]] = {}
        for key, *rest in paths:
            below.setdefault(key, []).append(rest)
        fields = wire.fields(value)
        mapping = {key: self._read(fields.pop(key), rest) for key, rest in below.items() if key in fields}
        self._aside.append((mapping, fields))
        return mapping

    def whole(self) -> bytes:
        for mapping, fields in self._aside:
            mapping.update(fields)
        return _canonical(self.root)

    def apply(self, operations: list[dict[str, Any] | None]) -> bytes:
        try:
            for position, operation in enumerate(operations):
                try:
                    self._apply(operation or {})
                except LookupError as error:
                    raise PatchError(
                        f"operation {position} of the patch does not apply", error.args[0]
                    ) from None
            patched = _canonical(self.root)
        except RecursionError:
            raise LimitError(_TOO_DEEP) from None
        if wire.nests_deeper(patched, MAX_PATCHED_DEPTH):
            raise LimitError(_TOO_DEEP)
        if not isinstance(self.root, dict):
            raise PatchError("the patch does not leave an object")
        return patched

    def _apply(self, operation: dict[str, Any]) -> None:
        path, value = operation.get("path"), operation.get("value")
        match operation.get("op"):
            case "add":
                self._add(path, value)
            case "remove":
                self._remove(path)
            case "replace" if path == "" and "value" in operation:
                if isinstance(value, dict | list):  # Any other value is ignored.
                    self.root = value
            case "replace":
                self._replace(path, value)
            case "move":
                self._add(path, self._remove(operation.get("from")))
            case "copy":
                self._add(path, self._copy(operation.get("from")))
            case "test":
                self._test(operation)
            case _:
                raise LookupError("unknown op")

    def _add(self, path: object, value: Any) -> None:
        parent, key = self._parent(path)
        if isinstance(parent, dict):
            parent[key] = value
        elif key == "-":
            parent.append(value)
        else:
            index = _index(key, len(parent) + 1)
            self._move_items(len(parent) - index)
            parent.insert(index, value)

    def _remove(self, path: object) -> Any:
        parent, key = self._parent(path)
        if isinstance(parent, list):
            index = _index(key, len(parent))
            self._move_items(len(parent) - index)
            return parent.pop(index)
        if key not in parent:
            raise LookupError(f"nothing to remove at {path!r:.200}")
        return parent.pop(key)

    def _replace(self, path: object, value: Any) -> None:
        parent, key = self._parent(path)
        if isinstance(parent, dict):
            parent[key] = value
        else:
            parent[_index(key, len(parent))] = value

    def _copy(self, path: object) -> Any:
        encoded = _canonical(_child(*self._parent(path)))
        self.copied_bytes += len(encoded)
        if self.copied_bytes > MAX_COPIED_BYTES:
            raise LookupError(f"the patch copies more than {MAX_COPIED_BYTES} bytes")
        return wire.verbatim.decode(encoded)

    def _test(self, operation: dict[str, Any]) -> None:
        path = operation.get("path")
        found = self.root if path == "" else _child(*self._parent(path))
        # By their text, because Python would take 1, 1.0 and true for equal.
        if _canonical(found) != _canonical(operation.get("value")):
            raise LookupError(f"the test of {path!r:.200} failed")

    def _parent(self, path: object) -> tuple[Container, str]:
        if not isinstance(path, str) or "/" not in path:
            raise LookupError(f"{path!r:.200} is not a path")
        *parents, key = _keys(path)
        node = self.root
        for part in parents:
            node = _child(node, part)
            if not isinstance(node, dict | list):
                raise LookupError(f"the object has no parent for {path!r:.200}")
        if not isinstance(node, dict | list):
            raise LookupError("the object is not a mapping")
        return node, key

    def _move_items(self, count: int) -> None:
        self._moves_left -= count
        if self._moves_left < 0:
            raise LimitError(f"the patch moves more than {MAX_MOVED_ITEMS} list items")


def _keys(path: str, max_splits: int = -1) -> list[str]:
    return [part.replace("~1", "/").replace("~0", "~") for part in path.split("/", max_splits)[1:]]


def _child(parent: Container, key: str) -> Any:
    return parent.get(key) if isinstance(parent, dict) else parent[_index(key, len(parent))]


def _index(key: str, length: int) -> int:
    if not _INDEX.fullmatch(key) or not -length <= int(key) < length:
        raise LookupError(f"{key!r:.200} is not an index of the list")
    return int(key) % length
