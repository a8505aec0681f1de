"""The WebhookRoutePolicy resource. The docstrings are what `kubectl explain` prints.

Most fields have no default in the CRD, because a policy that sets a field overrides those below it.
"""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from proxy.model import names
from proxy.model.route import Condition
from proxy.model.schema import Model, keyed_by, matching
from proxy.model.webhook import LabelSelector, Name


def _whole(value: object) -> object:
    """Helm prints a million as 1e+06, which the API server takes for an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Count = Annotated[int, Field(ge=1, json_schema_extra={"format": "int64"}), BeforeValidator(_whole)]
_Share = Annotated[float, Field(gt=0, le=1)]


class Budgets(Model):
    max_routes: _Count | None = None
    """WebhookRoutes in one namespace."""
    max_rules: _Count | None = None
    """Rules in one namespace. A rule counts once for each pair of group and resource that it names."""
    max_route_bytes: _Count | None = None
    """The memory that one namespace's WebhookRoutes may take in a replica."""
    max_calls: _Count | None = None
    """Calls that one namespace may have in flight on a replica."""
    max_answer_bytes: _Count | None = None
    """The size of one answer, and of one review's patches together."""
    max_buffered_bytes: _Count | None = None
    """Reviews and answers that one namespace may hold in a replica's memory."""
    max_patch_share: _Share | None = None
    """The share of a core that one namespace's reviews, patches and other work may take."""
    max_condition_share: _Share | None = None
    """The share of a core that one namespace's match conditions and validations may take."""
    condition_timeout: Annotated[float, Field(gt=0, le=30)] | None = None
    """Processor seconds for one webhook's match conditions and validations."""


class PolicySpec(Model):
    namespace_selector: LabelSelector = Field(default_factory=LabelSelector)
    """The namespaces that the policy applies to, by their labels. Empty selects every namespace."""
    priority: int = Field(default=0, ge=-(2**31), le=2**31 - 1)
    """For each field, the policy with the highest priority that sets it wins. Among equals, the first by
    name does. The proxy's flags decide what no policy sets."""
    routing: Literal["Enabled", "Disabled"] | None = None
    """Disabled puts the namespace's routes out of force, and refuses new ones. Enabled overrides a policy of
    lower priority, but never a namespace that the flags exclude."""
    max_timeout_seconds: int | None = Field(default=None, ge=1, le=30)
    """A longer timeoutSeconds is cut to this."""
    exclude_resources: list[Annotated[str, matching(names.RESOURCE_PATTERN, 317)]] = Field(
        default_factory=list, max_length=100
    )
    """Resources that are never routed, such as secrets, deployments.apps or *.shop.example. These add up,
    over all policies that select the namespace and the flags."""
    shared_backends: Literal["Allowed", "Forbidden"] | None = None
    """Whether the namespace's routes may name another namespace's Service. With no policy, they may."""
    reinvocation: Literal["WithinNamespace", "AfterClusterWebhooks"] | None = None
    """With AfterClusterWebhooks, an IfNeeded mutator is also called again after a cluster-wide webhook has
    changed the object. With no policy, it is WithinNamespace."""
    budgets: Budgets = Field(default_factory=Budgets)
    """What each selected namespace may store and use. Each field overrides the flag of the same name."""


class PolicyStatus(Model):
    observed_generation: int = Field(default_factory=int, ge=0, json_schema_extra={"format": "int64"})
    """The generation of the policy that the proxy last acted on."""
    selected_namespaces: int = Field(default_factory=int, ge=0)
    """How many namespaces the policy selects."""
    conditions: list[Condition] = Field(
        default_factory=list, max_length=8, json_schema_extra=keyed_by("type")
    )
    """Accepted: the proxy can read the whole spec."""


class PolicyMetadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: Name


class WebhookRoutePolicy(Model):
    """WebhookRoutePolicy is the administrator's say over the WebhookRoutes of some namespaces."""

    api_version: Literal["webhookproxy.dev/v1alpha1"]
    """The versioned schema of this object."""
    kind: Literal["WebhookRoutePolicy"]
    """The kind of this object."""
    metadata: PolicyMetadata
    spec: PolicySpec
    """The namespaces, and what holds there."""
    status: PolicyStatus | None = None
    """What the proxy made of the policy."""
