"""The errors and warnings about the routes and policies in some files, found with no cluster."""

from collections import Counter

from proxy.manifests.documents import Document
from proxy.manifests.objects import is_policy, is_route
from proxy.model.discovery import Discovery
from proxy.model.schema import Problem
from proxy.model.webhook import native_path
from proxy.routing.policy import Policy
from proxy.routing.route import Route
from proxy.tools.check.explain import assuming_served
from proxy.validation import checks
from proxy.validation.documents import read_policies, read_route
from proxy.validation.quota import Usage, excess
from proxy.validation.rights import TooManyRightsError, rights_of


class CheckedRoutes:
    """Errors are what the API server or the guard would refuse. Warnings are likely mistakes."""

    def __init__(self, documents: list[Document], namespace: str, flags: Policy, known: Discovery) -> None:
        self.routes: list[Route] = []  # Those with no error.
        policies = read_policies(documents)
        self.policy = flags.replaced(policies.overrides, policies.labels)
        self.errors = list(policies.problems)
        self.warnings = [
            (document, problem)
            for document in filter(is_policy, documents)
            if (override := policies.overrides.get(document.name))
            for problem in checks.exclusion_problems(override.excluded)
        ]
        self.known, self.namespace_objects = known, policies.namespace_objects
        self._first: dict[str, Document] = {}
        self._usage: dict[str, Usage] = {}
        for document in filter(is_route, documents):
            route, errors = read_route(document, namespace)
            if route:
                errors += self._among_others(document, route) + self._refusals(route)
            if route and not errors:
                self.routes.append(route)
                doubts = self._idle_parts(route) + _odd_paths(route) + _null_namespaces(route)
                self.warnings += ((document, each) for each in doubts)
            self.errors += ((document, each) for each in errors)

    def _among_others(self, document: Document, route: Route) -> list[Problem]:
        namespace = route.metadata.namespace
        if (first := self._first.setdefault(str(route), document)) is not document:
            return [Problem("metadata.name", f"is already defined in {first}")]
        others, own = self._usage.get(namespace, Usage()), Usage.of(route)
        self._usage[namespace] = Usage.total([others, own])
        problem = excess(namespace, [others], Usage(), own, self.policy.for_namespace(namespace))
        return [problem] if problem else []

    def _refusals(self, route: Route) -> list[Problem]:
        try:
            rights_of(route, self.policy, self.known)
        except TooManyRightsError as error:
            return [Problem("spec", str(error))]
        forbidden = checks.policy_problems(route, self.policy)
        return forbidden or checks.reach_problems(route, self.policy, self.known)

    def _idle_parts(self, route: Route) -> list[Problem]:
        if not route.hooks:
            return [Problem("spec", "has no webhook, so the route does nothing")]
        discovery = assuming_served(route.hooks, self.known)
        idle = checks.resource_problems(route, self.policy, discovery).values()
        return [*idle, *checks.policy_warnings(route, self.policy)]


def _odd_paths(route: Route) -> list[Problem]:
    problems, positions = [], Counter[str]()
    for hook in route.hooks:
        if (native := native_path(hook.path)) != hook.path:
            message = (
                f"{hook.path} is sent as it is, where a native webhook is called at {native}; write that"
            )
            problems.append(Problem(f"spec.{hook.type}[{positions[hook.type]}].path", message))
        positions[hook.type] += 1
    return problems


def _null_namespaces(route: Route) -> list[Problem]:
    message = "namespaceObject is always null in a webhook's condition; use request.namespace"
    return [
        Problem(field, message)
        for field, text in route.expressions().items()
        if isinstance(text, str) and "namespaceObject" in text
    ]
