"""The CustomResourceDefinition, derived from the model."""

from typing import Any

from proxy.model import names
from proxy.model.route import WebhookRoute

# JSON Schema keywords that a structural schema does not take.
_UNSUPPORTED = {"title", "$defs", "patternProperties", "propertyNames"}


def definition() -> dict[str, Any]:
    ready = '.status.conditions[?(@.type=="Ready")]'
    columns = [
        {"name": "Service", "type": "string", "jsonPath": ".spec.backend.service.name"},
        {"name": "Ready", "type": "string", "jsonPath": f"{ready}.status"},
        {"name": "Reason", "type": "string", "jsonPath": f"{ready}.reason"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": f"{ready}.message", "priority": 1},
    ]
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema()},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.PLURAL}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "listKind": f"{names.KIND}List",
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": ["whr"],
            },
            "versions": [version],
        },
    }


def schema() -> dict[str, Any]:
    source = WebhookRoute.model_json_schema()
    root = _structural(source, source["$defs"])
    # The API server owns these three fields.
    root["properties"]["metadata"] = {"type": "object"}
    for field in ("apiVersion", "kind"):
        del root["properties"][field]["const"]
    root["required"] = ["spec"]
    return root


def _structural(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline references, and turn "this or null" into an optional field."""
    node = dict(node)
    if "anyOf" in node:
        (present,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        node = {**present, **node}
    if "$ref" in node:
        node = {**definitions[node.pop("$ref").rpartition("/")[2]], **node}
    if "patternProperties" in node:
        ((_, node["additionalProperties"]),) = node["patternProperties"].items()

    result: dict[str, Any] = {}
    for keyword, value in sorted(node.items(), key=lambda item: item[0] in ("properties", "items")):
        if keyword in _UNSUPPORTED or value is None or (keyword, value) == ("additionalProperties", False):
            continue
        if keyword == "properties":
            value = {name: _structural(field, definitions) for name, field in value.items()}
        elif keyword in ("items", "additionalProperties"):
            value = _structural(value, definitions)
        elif keyword == "description":
            value = " ".join(value.split())
        result[keyword] = value
    return result
