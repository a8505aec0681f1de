"""Merge patches, strategic merge patches and server-side apply, for the objects that the sidecar keeps."""

from typing import Any

from proxy.model.sidecar import Object

# The lists that are merged item by item, and the field that identifies an item. None is for plain strings.
_MERGE_KEYS = {"webhooks": "name", "matchConditions": "name", "ownerReferences": "uid", "finalizers": None}


def merged(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    changed = {key: None if value is None else merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (target | changed).items() if value is not None}


def difference(before: Object, after: Object) -> Object:
    """The merge patch that leads from one to the other."""
    patch: Object = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if (old := before.get(key)) != value:
            patch[key] = (
                difference(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
            )
    return patch


def strategically_merged(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    if patch.get("$patch") == "delete":
        return None
    result = dict(target) if isinstance(target, dict) and patch.get("$patch") != "replace" else {}
    for key, value in patch.items():
        if key in _MERGE_KEYS and isinstance(value, list):
            result[key] = _merged_list(key, result.get(key) or [], value)
        elif not key.startswith("$"):
            result[key] = strategically_merged(result.get(key), value)
    for key, value in patch.items():
        directive, _, field = key.partition("/")
        if directive == "$deleteFromPrimitiveList":
            result[field] = [each for each in result.get(field, ()) if each not in value]
        elif directive == "$setElementOrder":
            order = {_identity(field, each): position for position, each in enumerate(value)}
            result[field] = sorted(
                result.get(field, ()), key=lambda e: order.get(_identity(field, e), len(order))
            )
    return {key: value for key, value in result.items() if value is not None}


def _merged_list(field: str, items: list[Any], patches: list[Any]) -> list[Any]:
    if (replace := {"$patch": "replace"}) in patches:
        return [each for each in patches if each != replace]
    result = {_identity(field, each): each for each in items}
    for patch in patches:
        identity = _identity(field, patch)
        result[identity] = strategically_merged(result.get(identity), patch)
    return [each for each in result.values() if each is not None]


def _identity(field: str, item: Any) -> Any:
    return item[key] if (key := _MERGE_KEYS[field]) else item


def fields_of(value: Any, field: str = "") -> Object:
    """Which fields an applied object sets, as a tree of names. Merged lists count by their items."""
    if field in _MERGE_KEYS and isinstance(value, list):
        return {_identity(field, each): fields_of(each) for each in value}
    if not isinstance(value, dict):
        return {}
    return {key: fields_of(each, key) for key, each in value.items() if each is not None}


def released(value: Any, before: Object, kept: Object, field: str = "") -> Any:
    """Without the fields that a manager applied `before`, and that nobody has `kept`."""
    if field in _MERGE_KEYS and isinstance(value, list):
        items = {_identity(field, each): each for each in value}
        gone = before.keys() - kept.keys()
        return [
            released(e, before.get(key, {}), kept.get(key, {})) for key, e in items.items() if key not in gone
        ]
    if not isinstance(value, dict):
        return value
    return {
        key: released(each, before.get(key, {}), kept.get(key, {}), key)
        for key, each in value.items()
        if key in kept or before.get(key) != {}
    }
