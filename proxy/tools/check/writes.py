"""From the objects in a file to their writes, and to the report on each: who is asked, and the verdict."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from proxy.manifests.defaults import as_admitted
from proxy.manifests.documents import Document, FileError
from proxy.manifests.objects import typed
from proxy.model.discovery import Discovery, Served, qualified
from proxy.model.names import ANY
from proxy.model.objects import Object
from proxy.model.wire import MalformedError
from proxy.routing.route import MUTATING, VALIDATING, Hook
from proxy.tools.check.explain import Explanation, Write, assuming_served, explain, review_of
from proxy.tools.check.routes import CheckedRoutes

if TYPE_CHECKING:
    from proxy.tools.check.verdict import Heard

_MAY_BE_DEFAULTED = (
    "a cluster may fill in the missing field, as check knows only the common defaults; to be sure, check the "
    "output of: kubectl create --dry-run=server -o yaml"
)


class WriteOptions(NamedTuple):
    """A write to judge. The objects are in the named files."""

    object: str
    old_object: str | None
    operation: str
    subresource: str
    user: str
    backend: tuple[str, int] | None


def requests(
    options: WriteOptions,
    objects: list[Document],
    old_objects: list[Document],
    namespace: str | None,
    checked: CheckedRoutes,
    documents: list[Document],
) -> list[dict[str, Any]]:
    from proxy.tools.check.verdict import Offline, hear  # Slow to import, and only an object needs it.

    if not objects:
        raise FileError(f"{options.object}: holds no object")
    if [each.kind for each in old_objects] != [each.kind for each in objects]:
        raise FileError(f"{options.old_object}: must hold the kinds of {options.object}, in the same order")
    routes = sorted(checked.routes, key=lambda route: (route.metadata.namespace, route.metadata.name))
    hooks = [h for type_ in (MUTATING, VALIDATING) for r in routes for h in r.hooks if h.type == type_]
    namespaces = {route.metadata.namespace for route in routes}
    namespace = namespace or (next(iter(namespaces)) if len(namespaces) == 1 else "default")
    table = Offline(routes, checked.policy, assuming_served(hooks, checked.known), options.backend)
    table.namespace_objects = checked.namespace_objects(namespaces)
    defaulted = partial(as_admitted, documents=documents)

    reports = []
    for document, old in zip(objects, old_objects, strict=True):
        try:
            new, before = (replace(each, body=defaulted(each.body)) for each in (document, old))
            write = _write(options, new, before, namespace, checked.known)
            heard = hear(table, review_of(write), defaulted)
            explained = {hook: explain(hook, heard.review, table.policy, table.discovery) for hook in hooks}
        except MalformedError as error:
            raise FileError(f"{document}: {error}") from None
        except RecursionError:
            raise FileError(f"{document}: nests too deeply") from None
        reports.append(report := _report(write, heard, explained))
        if _is_misspelt(write.served, checked.known) and not any(
            each["called"] for each in report["webhooks"]
        ):
            cause = f"{document.at(str, 'apiVersion')} is not known to have the kind {document.kind}"
            report |= {"verdict": "unknown", "message": cause}
    return reports


def _is_misspelt(served: Served, known: Discovery) -> bool:
    """No rule matches such an object, and that must not pass for `allowed`."""
    kinds = {each.kind for each in known.find((served.group,), (ANY,), ANY)}
    return served.kind not in kinds and (bool(kinds) or "." not in served.group)  # A CRD's group has a dot.


def _write(
    options: WriteOptions, document: Document, old: Document, namespace: str, known: Discovery
) -> Write:
    if not document.version:
        raise FileError(f"{document}: apiVersion: required")
    typed(old, Object)
    metadata = typed(document, Object).metadata
    resource = known.plural(document.group, document.kind)
    namespaced = not known.is_cluster_scoped(document.group, resource)
    return Write(
        Served(document.group, document.version, resource, document.kind, namespaced),
        options.operation,
        options.subresource,
        (metadata.namespace or namespace) if namespaced else "",
        metadata.name,
        options.user,
        document.body,
        old.body,
    )


def _report(write: Write, heard: "Heard", explained: dict[Hook, Explanation]) -> dict[str, Any]:
    # Why a webhook that applies was not asked. Only the API server can convert an object.
    unheard = {
        hook: f"needs the object {why}" for hook, (failed, why) in explained.items() if why and not failed
    }
    unheard |= dict.fromkeys(heard.unasked, "is a call; name its server with --backend")
    # A denial stands whatever another validator says, but a mutator could have changed the object first.
    decisive = [
        hook
        for hook in unheard
        if hook.enforcement == "Deny" and (heard.response.allowed or hook.type == MUTATING)
    ]
    verdict, status = "allowed" if heard.response.allowed else "denied", heard.response.status
    code, message = (status.code, status.message or "") if status else (None, "")
    if decisive:
        verdict, code, message = "unknown", None, f"{decisive[0]} {unheard[decisive[0]]}"
    warnings = [each or "" for each in heard.response.warnings or ()]
    calls = {hook: call for hook, call in heard.calls.items() if hook not in unheard}
    notes = [
        f"{hook}: {call.cause.message}" for hook, call in calls.items() if call.cause and verdict != "denied"
    ]
    if any("no such key" in each for each in (message, *warnings)):
        notes.append(_MAY_BE_DEFAULTED)
    webhooks = []
    for hook, (failed_test, reason) in explained.items():
        if (call := calls.get(hook)) and call.seconds is not None:  # The explanation is of the final object.
            failed_test, reason = None, ""
        elif not (call or failed_test or hook in unheard or heard.response.allowed):
            reason = "it applies, but the write was denied first"
        webhooks.append(
            {
                "route": str(hook.route),
                "type": hook.type,
                "name": hook.name,
                "validations": bool(hook.validations),
                "called": failed_test is None,
                "failedTest": failed_test,
                "reason": reason,
                "outcome": call.outcome if call else None,
                "message": (call.cause.message if call.cause else call.message) if call else "",
            }
        )
    return {
        "operation": write.operation,
        "resource": qualified(write.served.group, write.served.resource),
        "subresource": write.subresource,
        "namespace": write.namespace,
        "name": write.name,
        "webhooks": webhooks,
        "verdict": verdict,
        "code": code,
        "message": message,
        "patch": heard.patch,
        "warnings": warnings,
        "notes": notes,
        "unreachable": heard.unreachable,
    }
