"""Gathering the report. It makes only GET requests, as the caller."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

from proxy.kube.api import API, APIError, connect
from proxy.model import names
from proxy.model.messages import CommandError
from proxy.tools.status.decisions import add_decisions
from proxy.tools.status.installation import add_installation
from proxy.tools.status.policies import add_policies
from proxy.tools.status.report import NotRead, StatusReport
from proxy.tools.status.routes import add_bypasses, add_routes


async def status(
    kubeconfig: Path | None, context: str | None, namespaces: list[str] | None
) -> list[StatusReport]:
    """One for each namespace, or with None one for all. Raises CommandError if nothing can be asked."""
    async with connect(kubeconfig, context) as api:
        if namespaces is None:
            return [await _gather(api, None)]
        return [await _gather(api, each) for each in namespaces or [api.namespace]]


def merged(reports: list[StatusReport]) -> StatusReport:
    """Several namespaces' reports in the shape of one, so that a script reads both alike."""
    if len(reports) == 1:
        return reports[0]
    whole = StatusReport(reports[0].time, None)
    for each in reports:
        whole.problems += (problem for problem in each.problems if problem not in whole.problems)
        whole.not_read += (NotRead(f"{part.what} of {each.namespace}", part.cause) for part in each.not_read)
        if each.routes is not None:
            whole.routes = [*(whole.routes or ()), *each.routes]
        if each.decisions is not None:
            whole.decisions = [*(whole.decisions or ()), *each.decisions]
    return whole


async def _gather(api: API, namespace: str | None) -> StatusReport:
    is_installed, now = await _greet(api)
    report = StatusReport(now, namespace)
    if is_installed:
        await add_routes(api, report)
    else:  # An uninstall can leave entries and taken CRDs behind, so the rest is still worth reading.
        message = "this cluster serves no WebhookRoutes; install webhook-proxy, or choose another --context"
        subject = ("CustomResourceDefinition", "", f"{names.PLURAL}.{names.GROUP}")
        report.add("error", subject, "NotInstalled", message)
    await add_bypasses(api, report)
    if namespace is None:
        await add_policies(api, report)
        await add_installation(api, report)
    elif report.routes:
        await add_decisions(api, report)
    report.problems.sort(key=lambda each: (each.severity, each.kind == names.KIND, each))  # Causes first.
    return report


async def _greet(api: API) -> tuple[bool, datetime]:
    """Whether the cluster serves routes, and its time. Every user who is logged in may ask."""
    try:
        async with api.open("GET", f"/apis/{names.API_VERSION}") as response:
            is_installed, date = True, response.headers.get("Date", "")
    except APIError as error:
        if error.code == 401:
            raise CommandError("the API server does not accept your login; log in again") from None
        if error.code not in (403, 404):
            raise
        is_installed, date = error.code != 404, error.headers.get("Date", "")
    try:
        return is_installed, parsedate_to_datetime(date).replace(tzinfo=UTC)  # HTTP's dates are in GMT.
    except ValueError:
        return is_installed, datetime.now(UTC).replace(microsecond=0)
