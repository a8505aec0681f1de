"""The building blocks of the resources' models, and their errors as people read them."""

from collections.abc import Iterable
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator
from pydantic.alias_generators import to_camel

UNKNOWN_FIELD = "unknown field"
NEEDS_QUOTES = "must be text; in YAML, a word such as y, on, 12 or 1e3 needs quotes for that"


class Model(BaseModel):
    """Reads a document as the API server does under strict field validation."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


M = TypeVar("M", bound=Model)


def matching(pattern: str, max_length: int) -> StringConstraints:
    return StringConstraints(pattern=f"^({pattern})$", max_length=max_length)


def keyed_by(key: str) -> dict[str, Any]:
    """Marks a list whose items are told apart by `key`. The API server then refuses duplicates too."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


def rule(expression: str, message: str) -> dict[str, Any]:
    """The CRD's twin of a validator, so that the API server enforces it as well."""
    return {"x-kubernetes-validations": [{"rule": expression, "message": message}]}


def require_unique(what: str, values: Iterable[str]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"the {what} {value!r} appears twice")
        seen.add(value)


class Problem(NamedTuple):
    """Something wrong with one field."""

    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class Lapse(Problem):
    """A problem for which a new route is refused, and a stored one only warned about."""


def problems_of(error: ValidationError, within: str = "") -> list[Problem]:
    problems = []
    for detail in error.errors(include_url=False):
        match detail["type"]:
            case "extra_forbidden":
                message = UNKNOWN_FIELD
            case "missing":
                message = "required"
            case "model_type":
                message = "must be a mapping"
            case "string_type" if isinstance(detail["input"], int | float):
                message = NEEDS_QUOTES
            case "string_pattern_mismatch":
                message = f"{detail['input'][:80]!r} does not match {detail['ctx']['pattern']}"
            case _:
                message = detail["msg"].removeprefix("Value error, ")
        problems.append(Problem(_path(within, detail["loc"]), message))
    return problems


def _path(within: str, parts: Iterable[str | int]) -> str:
    steps = (f"[{part}]" if isinstance(part, int) else f".{part[:320]}" for part in parts)
    return (within + "".join(steps)).lstrip(".")


def read_known(model: type[M], spec: Any) -> tuple[M, dict[str, Any]]:
    """The spec, and by their paths the fields that the model lacks, as it does those of a later release.

    Those fields are removed from `spec`. Raises ValidationError if what remains is not valid.
    """
    try:
        return model.model_validate(spec), {}
    except ValidationError as error:
        places = [each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"]
    unknown = {_path("spec", place): reduce(getitem, place[:-1], spec).pop(place[-1]) for place in places}
    return model.model_validate(spec), unknown


def bad_fields(model: type[Model], fields: dict[str, Any]) -> set[str | int]:
    """The top-level fields that keep these from being valid."""
    try:
        model.model_validate(fields)
    except ValidationError as error:
        return {detail["loc"][0] for detail in error.errors()}
    return set()
