"""The CustomResourceDefinitions, derived from the models."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from proxy.model import names
from proxy.model.policy import WebhookRoutePolicy
from proxy.model.route import WebhookRoute
from proxy.model.schema import Model

# JSON Schema keywords that a structural schema does not take.
_UNSUPPORTED = {"title", "$defs", "patternProperties", "propertyNames"}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def route_definition() -> dict[str, Any]:
    columns = [
        {"name": "Service", "type": "string", "jsonPath": ".spec.backend.service.name"},
        _column("Ready", "Ready", "status"),
        _column("Reason", "Ready", "reason"),
        _column("Healthy", "BackendHealthy", "status"),
        _AGE,
        _column("Message", "Ready", "message") | {"priority": 1},
    ]
    return _definition(WebhookRoute, names.PLURAL, "whr", "Namespaced", columns)


def policy_definition() -> dict[str, Any]:
    columns = [
        {"name": "Priority", "type": "integer", "jsonPath": ".spec.priority"},
        {"name": "Routing", "type": "string", "jsonPath": ".spec.routing"},
        {"name": "Namespaces", "type": "integer", "jsonPath": ".status.selectedNamespaces"},
        _column("Accepted", "Accepted", "status"),
        _AGE,
    ]
    return _definition(WebhookRoutePolicy, names.POLICY_PLURAL, "whrp", "Cluster", columns)


def _column(name: str, condition: str, field: str) -> dict[str, Any]:
    return {
        "name": name,
        "type": "string",
        "jsonPath": f'.status.conditions[?(@.type=="{condition}")].{field}',
    }


def _definition(
    model: type[Model], plural: str, short: str, scope: str, columns: list[dict[str, Any]]
) -> dict[str, Any]:
    kind = model.__name__
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema(model)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": scope,
            "names": {
                "kind": kind,
                "listKind": f"{kind}List",
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": [short],
            },
            "versions": [version],
        },
    }


class _Described(GenerateJsonSchema):
    """Describes each field by its docstring. Pydantic would parse the source for that at every start."""

    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        described = super().model_schema(schema)
        for model in reversed([each for each in schema["cls"].__mro__ if issubclass(each, Model)]):
            (definition,) = ast.parse(inspect.getsource(model)).body
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=text)):
                        described["properties"][model.model_fields[name].alias]["description"] = text
        return described


def schema(model: type[Model] = WebhookRoute) -> dict[str, Any]:
    source = model.model_json_schema(schema_generator=_Described)
    root = _structural(source, source["$defs"])
    # The API server owns these three fields.
    root["properties"]["metadata"] = {"type": "object"}
    for field in ("apiVersion", "kind"):
        del root["properties"][field]["const"]
    root["required"] = ["spec"]
    _keep_unknown_fields(root["properties"]["spec"])
    return root


def _keep_unknown_fields(node: dict[str, Any]) -> None:
    """A rollback brings this CRD back, and it must not erase what a later release stored.

    The API server then no longer refuses a misspelt field, so the guard does.
    """
    if "properties" in node:
        node["x-kubernetes-preserve-unknown-fields"] = True
    for inner in filter(None, [*node.get("properties", {}).values(), node.get("items")]):
        _keep_unknown_fields(inner)


def _structural(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline references, and turn "this or null" into an optional field."""
    node = dict(node)
    if "anyOf" in node:
        (present,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        node = {**present, **node}
    if "$ref" in node:
        node = {**definitions[node.pop("$ref").rpartition("/")[2]], **node}
    if "exclusiveMinimum" in node:  # OpenAPI 3.0 spells it as a flag.
        node |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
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
