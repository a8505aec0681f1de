"""The report of a check, as data and as text."""

import json
import sys
from collections.abc import Iterator
from itertools import starmap
from typing import Any

from proxy.manifests.documents import STDIN, Document, FileError, read_named
from proxy.manifests.objects import discovery_with
from proxy.model import names
from proxy.model.messages import one_line
from proxy.model.schema import Problem
from proxy.routing.builtin import BUILT_IN
from proxy.routing.policy import Policy
from proxy.tools.check.routes import CheckedRoutes
from proxy.tools.check.writes import WriteOptions, requests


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
        objects = read(request.object) if request and not errors else []
        documents += (each for each in objects if each.is_kind("", "Namespace"))
        discovery = discovery_with(BUILT_IN, documents)
        checked = CheckedRoutes(documents, namespace or "default", Policy([names.PROXY]), discovery)
        errors += starmap(_about_field, checked.errors)
        warnings += starmap(_about_field, checked.warnings)
        report["routes"] = [str(route) for route in checked.routes]
        report["policies"] = list(checked.policy.overrides)
        if not (errors or checked.routes or report["policies"]):
            has_policy = any(each.kind == "ValidatingAdmissionPolicy" for each in documents)
            hint = "; webhook-proxy import makes one of a ValidatingAdmissionPolicy" if has_policy else ""
            raise FileError(
                f"{'stdin' if files == [STDIN] else ', '.join(files)}: holds no WebhookRoute{hint}"
            )
        if request and not errors:
            old = read(request.old_object) if request.old_object else objects
            report["requests"] = requests(request, objects, old, namespace, checked, documents)
    except FileError as error:
        errors.append(_about_file(error))
    return report | {"valid": not errors}


def _about_field(document: Document, problem: Problem) -> dict[str, str]:
    return {"file": document.file, "document": document.title, **problem._asdict()}


def _about_file(text: object) -> dict[str, str]:
    file, _, message = str(text).partition(": ")
    return {"file": file, "document": "", "field": "", "message": message}


def unmet(report: dict[str, Any], expected: str) -> list[str]:
    """Why the verdicts are not all as expected. A Namespace may be among the objects just for its labels."""
    routed = [each for each in report["requests"] if each["namespace"]] or report["requests"]
    problems = []
    for request in routed:
        if request["unreachable"]:  # Or a test of a denial would pass whenever the backend is down.
            problems.append(f"{_title(request)}: the backend was not reached: {request['unreachable']}")
        elif request["verdict"] != expected:
            problems.append(f"{_title(request)}: expected {expected}, but it is {request['verdict']}")
    return problems


def print_for_people(report: dict[str, Any]) -> None:
    for level in ("error", "warning"):
        for each in report[f"{level}s"]:
            print(one_line(": ".join(filter(None, (level, *each.values())))), file=sys.stderr)
    for policy in report["policies"]:
        print(f"policy {policy} is valid")
    for route in report["routes"]:
        print(f"route {route} is valid")
    for request in report["requests"]:
        print(f"\n{one_line(_title(request))}")
        for line in _lines(request):
            print(f"  {one_line(line)}")


def _title(request: dict[str, Any]) -> str:
    target = f"{request['resource']}/{request['subresource']}".rstrip("/")
    return " ".join((request["operation"], target, f"{request['namespace']}/{request['name']}".strip("/")))


def _lines(request: dict[str, Any]) -> Iterator[str]:
    for webhook in request["webhooks"]:
        subject = f'{webhook["type"]} webhook "{webhook["name"]}" of route {webhook["route"]}'
        label = ("judged " if webhook["validations"] else "called ") if webhook["called"] else "skipped"
        details = (webhook["failedTest"], webhook["reason"], (webhook["outcome"] or "").replace("_", " "))
        yield f"{label}  {': '.join(filter(None, (subject, *details)))}"
    yield from (f"patch    {json.dumps(each, ensure_ascii=False)}" for each in request["patch"])
    yield from (f"warning  {each}" for each in request["warnings"])
    yield from (f"note     {each}" for each in request["notes"])
    verdict = f"{request['verdict']} ({request['code']})" if request["code"] else request["verdict"]
    yield f"verdict  {': '.join(filter(None, (verdict, request['message'])))}"
