"""The administrator's WebhookRoutePolicies."""

from proxy.kube.api import API, APIError
from proxy.kube.lists import Collection
from proxy.model import names, wire
from proxy.model.stored import PolicyStatus, StoredPolicy
from proxy.routing.overrides import compile_stored_policy
from proxy.routing.route import PENDING
from proxy.routing.selectors import spelled
from proxy.tools.status.report import Policy, StatusReport, items
from proxy.validation.checks import exclusion_problems

_COLLECTION = Collection(f"/apis/{names.API_VERSION}/{names.POLICY_PLURAL}")


async def add_policies(api: API, report: StatusReport) -> None:
    with report.reading("the policies"):
        try:
            found = [_describe(each, report) async for each in items(api, _COLLECTION, StoredPolicy)]
        except APIError as error:
            if error.code != 404:
                raise
            raise APIError(404, "their CRD is not installed; apply this version's crds/") from None
        report.policies = sorted(found, key=lambda each: (-each.priority, each.name))


def _describe(stored: StoredPolicy, report: StatusReport) -> Policy:
    name, status = stored.metadata.name, stored.status or PolicyStatus()
    spec = compile_stored_policy(name, wire.decode(wire.anything, stored.spec))
    subject, edit = (names.POLICY_KIND, "", name), f"kubectl edit webhookroutepolicy {name}"
    is_current = status.observed_generation == stored.metadata.generation
    if not is_current:
        message = "the proxy has not acted on its latest change; if this lasts, see that there is a leader"
        report.add("warning", subject, PENDING, message)
    elif refused := next((each for each in status.conditions if each.status == "False"), None):
        report.add("error", subject, refused.reason, f"{refused.message}. To edit it: {edit}")
    elif not status.selected_namespaces:
        message = f"it selects no namespace; label one, or correct spec.namespaceSelector: {edit}"
        report.add("warning", subject, "SelectsNothing", message)
    for problem in exclusion_problems(spec.excluded):
        report.add("warning", subject, "ExcludesNothing", f"{problem}: {edit}")
    sets = [f"{path}={value}" for path, value in spec.values.items()]
    sets += [f"excludeResources={each}" for each in spec.excluded]
    return Policy(
        name, spec.priority, spelled(spec.selector), status.selected_namespaces if is_current else None, sets
    )
