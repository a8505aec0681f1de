"""Whether a webhook wants a request.

The API server sends a request once as it was made, and once more for each other version that some
`Equivalent` webhook needs. Each webhook must run on exactly one of those reviews.
"""

from collections.abc import Iterator

from proxy.model.admission import Request, Resource, Review
from proxy.model.discovery import Discovery
from proxy.model.names import ANY, listed
from proxy.routing.exclusions import EVENT_GROUPS
from proxy.routing.route import Hook
from proxy.routing.selectors import selects


def matches_rules(hook: Hook, request: Request, discovery: Discovery) -> bool:
    """Whether this is the review of the request that the webhook runs on."""
    if request.request_resource in (None, request.resource):  # Not converted, so no other form can be meant.
        return _names(hook, request.resource, request)
    return wanted_as(hook, request, discovery) == request.resource


def matches_selector(hook: Hook, review: Review) -> bool:
    return not hook.selector or any(selects(hook.selector, labels) for labels in review.labels())


def wanted_as(hook: Hook, request: Request, discovery: Discovery) -> Resource | None:
    """The group and version in which the webhook wants this request, if it wants it at all."""
    asked = request.request_resource or request.resource
    if _names(hook, asked, request):
        return asked
    if not hook.equivalent:
        return None
    named = list(_equivalents(hook, request, asked, discovery))
    for form in named:
        served = discovery.get(form.group, form.version, form.resource)
        if served and request.sub_resource in ("", *served.subresources):
            return form
    # Discovery can be behind, and it omits a CRD's unserved versions. The review proves that its own exists.
    return request.resource if request.resource in named else None


def _names(hook: Hook, form: Resource, request: Request) -> bool:
    return any(rule.matches(form, request.sub_resource, request.operation) for rule in hook.rules)


def _equivalents(hook: Hook, request: Request, asked: Resource, discovery: Discovery) -> Iterator[Resource]:
    """The other forms of the resource that the webhook names, in the order that it lists them."""
    received, name, subresource = request.resource, asked.resource, request.sub_resource
    is_event = name == "events" and asked.group in EVENT_GROUPS
    groups = EVENT_GROUPS if is_event else dict.fromkeys([asked.group, received.group])
    for rule in hook.rules:
        if not (listed(request.operation, rule.operations) and rule.has_resource(name, subresource)):
            continue
        for group in (group for group in groups if listed(group, rule.groups)):
            versions = (
                [*discovery.versions(group), received.version] if ANY in rule.versions else rule.versions
            )
            yield from (Resource(group=group, version=version, resource=name) for version in versions)
