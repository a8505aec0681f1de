"""Finds the parts of a review that expressions read, and cuts the review down to an *excerpt* of those.

A *path* is the fields that an expression names in a row, such as `object.metadata.name`. All that lies under
a path is kept, so whatever the expression does with it gives the same as on the whole review.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from proxy.cel.syntax import Call, Literal, Name, Node, Select, children

Path = tuple[str, ...]  # It starts at the review's `request`, so the empty path is the whole request.

# An excerpt's decoder needs a class for each prefix of each path. These keep making it to 1 or 2 ms.
_MAX_DEPTH, _MAX_PATHS = 3, 32
_ROOTS: dict[str, Path] = {
    "request": (),
    **{name: (name,) for name in ("object", "oldObject", "namespaceObject")},
}
_KEY = re.compile(r"[-\w./]+", re.ASCII)  # Covers the keys of fields, labels and ConfigMaps.
_ALWAYS = frozenset({("resource",), ("requestResource",)})  # The variable `request` is made from these.


def paths_in(node: Node) -> Iterator[Path]:
    """A macro's variable that is named `object` is mistaken for the object, which only adds a path."""
    fields: list[str] = []
    match node:  # Whether a map has a key depends on that key alone.
        case Call(function="in", arguments=(wanted, within)) if key := _constant(wanted):
            fields, node = [key], within
    while isinstance(node, Select) and (key := _constant(node.key)):
        fields.insert(0, key)
        node = node.operand
    if isinstance(node, Name) and node.name in _ROOTS:
        yield (*_ROOTS[node.name], *fields)[:_MAX_DEPTH]
    for child in children(node):
        yield from paths_in(child)


def _constant(key: str | Node) -> str | None:
    text = key.value if isinstance(key, Literal) else key
    return text if isinstance(text, str) and _KEY.fullmatch(text) else None


def excerpt(review: bytes, paths: frozenset[Path]) -> bytes:
    """Copies the paths' JSON without decoding it. Returns the whole review if a path crosses a non-map."""
    if () in paths or len(paths) > _MAX_PATHS:
        return review
    try:
        return msgspec.json.encode(_decoder(paths).decode(review))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return review


@lru_cache(maxsize=128)
def _decoder(paths: frozenset[Path]) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(_type_of({("request", *path) for path in paths | _ALWAYS}))


def _type_of(paths: set[Path]) -> Any:
    if () in paths:
        return msgspec.Raw
    keys = {f"field{number}": key for number, key in enumerate({path[0] for path in paths})}
    fields = [
        (name, _type_of({path[1:] for path in paths if path[0] == key}), msgspec.UNSET)
        for name, key in keys.items()
    ]
    return msgspec.defstruct("Excerpt", fields, rename=keys, gc=False) | None
