"""Compiling a WebhookRoutePolicy into the form that is combined with others."""

from typing import Any

from pydantic import ValidationError

from proxy.model.policy import Budgets, PolicySpec
from proxy.model.schema import bad_fields, problems_of
from proxy.routing.policy import BUDGET, Override
from proxy.routing.selectors import terms_of


def compile_policy(name: str, spec: PolicySpec) -> Override:
    values = spec.model_dump(
        by_alias=True, exclude_none=True, exclude={"namespace_selector", "priority", "exclude_resources"}
    )
    values |= {BUDGET + key: value for key, value in values.pop("budgets").items()}
    return Override(
        name, terms_of(spec.namespace_selector), spec.priority, values, (*spec.exclude_resources,)
    )


def compile_stored_policy(name: str, spec: Any) -> Override:
    """Compile whatever the cluster holds, as after a rollback to a release that lacks a field."""
    try:
        return compile_policy(name, PolicySpec.model_validate(spec))
    except ValidationError as error:
        problem = str(problems_of(error, "spec")[0])
    if not isinstance(spec, dict):
        return unreadable_policy(name, problem)
    if isinstance(budgets := spec.get("budgets"), dict):
        spec = spec | {"budgets": _without(budgets, bad_fields(Budgets, budgets))}
    bad = bad_fields(PolicySpec, spec)
    readable = compile_policy(name, PolicySpec.model_validate(_without(spec, bad)))
    values, excluded = dict(readable.values), readable.excluded
    blocks = bool(bad & {"routing", "excludeResources"})
    if "sharedBackends" in bad:
        values["sharedBackends"] = "Forbidden"
    if "namespaceSelector" in bad:
        # It now selects every namespace, where switching routes off would admit what they forbid.
        blocks |= values.pop("routing", None) == "Disabled" or bool(excluded)
        excluded = ()
    return readable._replace(values=values, excluded=excluded, problem=problem, blocks=blocks)


def unreadable_policy(name: str, cause: str) -> Override:
    return Override(name, (), 0, {}, (), cause, blocks=True)


def _without(fields: dict[str, Any], bad: set[str | int]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in bad}
