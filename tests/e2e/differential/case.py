"""A case: some webhooks, one thing that a user does, and what the API server makes of it natively."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.e2e.differential import actions
from tests.support.backend import allow
from tests.support.certificates import identity
from tests.support.manifests import rule


def widgets(operations="CREATE", resources="widgets", versions="v1"):
    return rule(resources, operations, actions.GROUP, versions)


@dataclass(frozen=True)
class Hook:
    type: str
    behaviour: Callable
    fields: dict


def validator(behaviour=None, *rules, **fields):
    """`behaviour` is a backend's function, or the response that it always gives. By default it allows."""
    return _hook("validating", behaviour, rules, fields)


def mutator(behaviour=None, *rules, **fields):
    return _hook("mutating", behaviour, rules, fields)


def _hook(type_, behaviour, rules, fields):
    function = behaviour if callable(behaviour) else lambda call: behaviour or allow()
    return Hook(type_, function, {"rules": list(rules) or [widgets()], **fields})


@dataclass(frozen=True)
class Expect:
    """`calls` has one letter for each call: "a" is the first webhook of the case, "b" the second."""

    status: int
    calls: str
    stored: dict = field(default_factory=dict)  # Values in the stored object, by dotted path.
    warnings: tuple = ()
    says: str = ""  # Part of the error message.
    audited: list | None = None  # Audit annotations from webhooks, as (key without its prefix, value).
    versions: str | None = None  # The API version of the resource in each call.


@dataclass(frozen=True)
class Case:
    name: str
    hooks: list
    native: Expect
    action: Callable = actions.create
    certificate: Callable = identity  # The backend's, given its host name.
    routed: Expect | None = None  # Set only for a documented difference.
    before_1_34: Expect | None = None  # Set where older API servers differ. The proxy follows the newer.
