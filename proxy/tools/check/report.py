"""The report of a check, as data and as text."""

import sys
from collections.abc import Callable
from itertools import starmap
from typing import Any, NamedTuple

from proxy.manifests.documents import STDIN, Document, FileError, read_named
from proxy.manifests.objects import discovery_with, typed
from proxy.model import names
from proxy.model.discovery import Discovery, Served, qualified
from proxy.model.messages import one_line
from proxy.model.objects import Object
from proxy.model.schema import Problem
from proxy.model.wire import MalformedError
from proxy.routing.builtin import BUILT_IN
from proxy.routing.policy import Policy
from proxy.routing.route import MUTATING, VALIDATING
from proxy.tools.check.explain import Write, assuming_served, explain, review_of
from proxy.tools.check.routes import CheckedRoutes


class WriteOptions(NamedTuple):
    """A write to explain. The objects are in the named files."""

    object: str
    old_object: str | None
    operation: str
    subresource: str
    user: str


def report_on(files: list[str], namespace: str | None, request: WriteOptions | None) -> dict[str, Any]:
    documents: list[Document] = []
    errors: list[dict[str, str]] = []
    warnings: list[dict[str, str]] = []

    def read(name: str) -> list[Document]:
        return read_named(name, lambda warning: warnings.append(_about_file(warning)))

    for name in files:
        try:
            documents += read(name)
        except FileError as error:
            errors.append(_about_file(error))
    report: dict[str, Any] = {"valid": False, "routes": [], "errors": errors, "warnings": warnings}
    report |= {"requests": [], "policies": []}
    try:
        discovery = discovery_with(BUILT_IN, documents)
        checked = CheckedRoutes(documents, namespace or "default", Policy([names.PROXY]), discovery)
        errors += starmap(_about_field, checked.errors)
        warnings += starmap(_about_field, checked.warnings)
        report["routes"] = [str(route) for route in checked.routes]
        report["policies"] = list(checked.policy.overrides)
        if not (errors or checked.routes or report["policies"]):
            raise FileError(f"{'stdin' if files == [STDIN] else ', '.join(files)}: holds no WebhookRoute")
        if request and not errors:
            report["requests"] = _requests(request, read, namespace, checked, discovery)
    except FileError as error:
        errors.append(_about_file(error))
    return report | {"valid": not errors}


def _about_field(document: Document, problem: Problem) -> dict[str, str]:
    return {"file": document.file, "document": document.title, **problem._asdict()}


def _about_file(text: object) -> dict[str, str]:
    file, _, message = str(text).partition(": ")
    return {"file": file, "document": "", "field": "", "message": message}


def _requests(
    request: WriteOptions,
    read: Callable[[str], list[Document]],
    namespace: str | None,
    checked: CheckedRoutes,
    known: Discovery,
) -> list[dict[str, Any]]:
    objects = read(request.object)
    if not objects:
        raise FileError(f"{request.object}: holds no object")
    old_objects = read(request.old_object) if request.old_object else objects
    if [each.kind for each in old_objects] != [each.kind for each in objects]:
        raise FileError(f"{request.old_object}: must hold the kinds of {request.object}, in the same order")
    routes = sorted(checked.routes, key=lambda route: (route.metadata.namespace, route.metadata.name))
    hooks = [h for type_ in (MUTATING, VALIDATING) for r in routes for h in r.hooks if h.type == type_]
    discovery = assuming_served(hooks, known)
    namespaces = {route.metadata.namespace for route in routes}
    namespace = namespace or (namespaces.pop() if len(namespaces) == 1 else "default")

    requests = []
    for document, old in zip(objects, old_objects, strict=True):
        write = _write(request, document, old, namespace, known)
        try:
            review = review_of(write)
        except MalformedError as error:
            raise FileError(f"{document}: {error}") from None
        explanations = {hook: explain(hook, review, checked.policy, discovery) for hook in hooks}
        requests.append(
            {
                "operation": write.operation,
                "resource": qualified(write.served.group, write.served.resource),
                "subresource": write.subresource,
                "namespace": write.namespace,
                "name": write.name,
                "webhooks": [
                    {
                        "route": str(hook.route),
                        "type": hook.type,
                        "name": hook.name,
                        "called": failed_test is None,
                        "failedTest": failed_test,
                        "reason": reason,
                    }
                    for hook, (failed_test, reason) in explanations.items()
                ],
            }
        )
    return requests


def _write(
    request: WriteOptions, document: Document, old: Document, namespace: str, known: Discovery
) -> Write:
    if not document.version:
        raise FileError(f"{document}: apiVersion: required")
    typed(old, Object)
    metadata = typed(document, Object).metadata
    resource = known.plural(document.group, document.kind)
    namespaced = not known.is_cluster_scoped(document.group, resource)
    return Write(
        Served(document.group, document.version, resource, document.kind, namespaced),
        request.operation,
        request.subresource,
        (metadata.namespace or namespace) if namespaced else "",
        metadata.name,
        request.user,
        document.body,
        old.body,
    )


def print_for_people(report: dict[str, Any]) -> None:
    for level in ("error", "warning"):
        for each in report[f"{level}s"]:
            print(one_line(": ".join(filter(None, (level, *each.values())))), file=sys.stderr)
    for policy in report["policies"]:
        print(f"policy {policy} is valid")
    for route in report["routes"]:
        print(f"route {route} is valid")
    for request in report["requests"]:
        target = f"{request['resource']}/{request['subresource']}".rstrip("/")
        name = f"{request['namespace']}/{request['name']}".strip("/")
        print(f"\n{one_line(' '.join((request['operation'], target, name)))}")
        for webhook in request["webhooks"]:
            subject = f'{webhook["type"]} webhook "{webhook["name"]}" of route {webhook["route"]}'
            line = ": ".join(filter(None, (subject, webhook["failedTest"], webhook["reason"])))
            print(f"  {'called ' if webhook['called'] else 'skipped'}  {one_line(line)}")
