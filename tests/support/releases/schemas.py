"""Whether a JSON schema still takes all that an earlier one took, and gives it the same meaning."""

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_COMPARED = {
    *(*_FLOORS, *_CEILINGS, "type", "enum", "const", "required", "default", "anyOf"),
    *("properties", "items", "additionalProperties", "description", "definitions", "$schema"),
}


def narrowings(old, new, path=""):
    """One line for each thing that `old` allowed and `new` may not.

    No program can tell whether a pattern or a CEL rule has widened, so any new one is a line.
    """
    if "anyOf" in old or "anyOf" in new:
        for each in old.get("anyOf", [old]):
            if all(list(narrowings(each, other)) for other in new.get("anyOf", [new])):
                yield f"{path}: no longer takes {each}"
        return
    yield from (f"{path}: {each}" for each in (*_lost_values(old, new), *_new_constraints(old, new)))
    for name, field in old.get("properties", {}).items():
        if name in new.get("properties", {}):
            yield from narrowings(field, new["properties"][name], f"{path}.{name}")
        else:
            yield f"{path}.{name}: is gone"
    for keyword in ("items", "additionalProperties"):
        before, after = old.get(keyword, {}), new.get(keyword, {})
        if before is not False and after is False:
            yield f"{path}: no longer takes other keys"
        elif isinstance(before, dict) and isinstance(after, dict) and before != after:
            yield from narrowings(before, after, f"{path}[]")


def without_references(node, definitions=None):
    definitions = node.get("definitions", {}) if definitions is None else definitions
    if isinstance(node, list):
        return [without_references(each, definitions) for each in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return without_references(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: without_references(value, definitions) for key, value in node.items()}


def _lost_values(old, new):
    for what, allowed in (("type", _types), ("value", _values)):
        before, after = allowed(old), allowed(new)
        if after is not None:
            yield from (f"no longer takes the {what} {each}" for each in before or ["*"] if each not in after)
    if old.get("default") != new.get("default"):
        yield f"the default is {new.get('default')}, and was {old.get('default')}"


def _new_constraints(old, new):
    for keyword, value in new.items():
        if keyword in _FLOORS or keyword in _CEILINGS:
            widest = min if keyword in _FLOORS else max
            if keyword not in old or widest(old[keyword], value) != value:
                yield f"{keyword} is {value}, and was {old.get(keyword)}"
        elif keyword == "required":
            yield from (f"{name} is now required" for name in value if name not in old.get(keyword, ()))
        elif keyword == "x-kubernetes-validations":
            known = [each["rule"] for each in old.get(keyword, ())]
            met = tuple(f"has(self.{name}) || " for name in old.get("required", ()))  # By every old object.
            rules = [each["rule"] for each in value if not each["rule"].startswith(met)]
            yield from (f"has the new rule {rule}" for rule in rules if rule not in known)
        elif (keyword, value) == ("x-kubernetes-preserve-unknown-fields", True):
            continue  # It refuses nothing.
        elif keyword not in _COMPARED and value != old.get(keyword):
            yield f"{keyword} is now {value}"


def _types(node):
    types = [node["type"]] if isinstance(node.get("type"), str) else node.get("type")
    return [*types, "integer"] if types and "number" in types else types


def _values(node):
    return [node["const"]] if "const" in node else node.get("enum")
