"""What `status` found, and reading it with the caller's rights.

These structures are also its JSON, so their fields can only grow.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal, TypeVar

from msgspec import Struct, field

from proxy.kube.api import API, APIError
from proxy.kube.lists import Collection, pages
from proxy.model import canary, wire
from proxy.model.stored import AppliedPolicy, Condition

# An error is something broken. A warning was chosen, may pass by itself, or will become an error.
Severity = Literal["error", "warning"]
T = TypeVar("T")


class Problem(Struct, frozen=True, order=True):
    severity: Severity
    kind: str
    namespace: str
    name: str
    reason: str
    message: str  # The cause and the fix.


class NotRead(Struct):
    what: str
    cause: str


class Rule(Struct, rename="camel"):
    operations: tuple[str, ...]
    api_groups: tuple[str, ...]
    api_versions: tuple[str, ...]
    resources: tuple[str, ...]


class Webhook(Struct, rename="camel"):
    type: str
    name: str
    failure_policy: str
    enforcement: str
    rules: list[Rule]
    object_selector: str
    match_conditions: list[str]  # Their names.
    validations: int = 0  # How many. With any, the proxy judges the request and calls nobody.


class Route(Struct, rename="camel"):
    namespace: str
    name: str
    uid: str
    backend: str  # As namespace/service:port. Empty if it has none, or the spec cannot be read.
    webhooks: list[Webhook]
    converts: list[str]
    conditions: list[Condition]  # Only those about the current spec.
    policies: list[AppliedPolicy]

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == type_), None)

    def holds(self, type_: str) -> bool:
        return any((each.type, each.status) == (type_, "True") for each in self.conditions)


class Decision(Struct, rename="camel"):
    """The Events of one route, webhook and reason, from every replica."""

    route: str
    reason: str
    count: int
    last_seen: datetime
    message: str  # The latest.
    namespace: str = ""


class Policy(Struct, rename="camel"):
    name: str
    priority: int
    namespace_selector: str
    selected_namespaces: int | None
    sets: list[str]


class Replicas(Struct):
    desired: int
    ready: int | None  # None until Kubernetes has counted them.


class Leader(Struct, rename="camel"):
    identity: str | None  # None if nobody leads.
    renewed: datetime | None = None


class Entries(Struct):
    type: str
    used: int
    limit: int
    namespaces: int


class Certificate(Struct):
    name: Literal["serving", "CA"]
    expires: datetime


class Installation(Struct, rename="camel"):
    """What could not be read is None, or is missing from its list."""

    namespace: str
    image: str | None = None
    replicas: Replicas | None = None
    leader: Leader | None = None
    canary: "canary.Result | None" = None
    entries: list[Entries] = field(default_factory=list)
    certificates: list[Certificate] = field(default_factory=list)
    taken_crds: list[str] | None = field(default=None, name="takenCRDs")


class StatusReport(Struct, rename="camel"):
    """A part is None if it was not asked for, or could not be read."""

    time: datetime  # The API server's, so that a wrong clock here ages nothing.
    namespace: str | None  # None means all, or several.
    problems: list[Problem] = field(default_factory=list)
    not_read: list[NotRead] = field(default_factory=list)
    installation: Installation | None = None
    policies: list[Policy] | None = None
    routes: list[Route] | None = None
    decisions: list[Decision] | None = None

    def add(self, severity: Severity, subject: tuple[str, str, str], reason: str, message: str) -> None:
        """`subject` is a kind, a namespace and a name."""
        self.problems.append(Problem(severity, *subject, reason, message))

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """A read that fails is noted and ends the block, so that nothing is concluded from half an answer."""
        try:
            yield
        except (APIError, wire.MalformedError) as error:
            self.not_read.append(NotRead(what, str(error)))


async def items(api: API, collection: Collection, type_: type[T]) -> AsyncIterator[T]:
    async for page in pages(api, collection._replace(new_connection=False)):
        for item in page.items or ():
            yield wire.read(type_, item)
