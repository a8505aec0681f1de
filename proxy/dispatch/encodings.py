"""Answers that are not plain JSON. The API server reads those as YAML, and so takes a byte order mark too."""

import codecs
from typing import Any

import yaml

from proxy.budgets.errors import LimitError
from proxy.model import wire

# YAML takes a hundred times as long to read as JSON. This much holds the event loop for tens of milliseconds.
MAX_YAML_BYTES = 16 * 1024
# An answer nests six levels, and a converted object a few dozen. The parser recurses without a limit.
MAX_YAML_DEPTH = 100


class _Loader(yaml.CSafeLoader):
    """A date stays text, as in Go."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def as_json(body: bytes) -> bytes:
    """An answer as JSON, or as it is if it is nothing that the API server would read."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        body = body.decode("utf-16", "replace").encode()
    body = body.removeprefix(codecs.BOM_UTF8)
    if body.lstrip().startswith(b"{") or b"response" not in body:  # The second may be a long error page.
        return body
    if len(body) > MAX_YAML_BYTES:
        raise LimitError(f"the answer is not JSON, and YAML is read only up to {MAX_YAML_BYTES} bytes")
    try:
        return wire.encode(_first_document(body))
    except (yaml.YAMLError, ValueError, TypeError, LookupError, OverflowError, AttributeError):
        return body


def _first_document(body: bytes) -> Any:
    depth = 0
    for event in yaml.parse(body, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH or isinstance(event, yaml.AliasEvent):
            raise LimitError(f"the answer is YAML with an alias, or with over {MAX_YAML_DEPTH} levels")
        if isinstance(event, yaml.DocumentEndEvent):
            break
    return next(yaml.load_all(body, _Loader), None)
