"""The canary: a proof that the API server reaches the proxy, which the leader repeats and publishes.

The canary is a dry run of a WebhookRoute. That reaches the guard, which is registered even when there is no
route, and no tenant sees it. It takes the same path as a routed write: the Service, the network, TLS, and a
replica that knows the routes. An entry can differ from the guard only in its `clientConfig`, so the entries
are then compared with the guard's, which has just been shown to work.

The answer also says which address the API server called from, and proxy/server/callers.py relies on that.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from proxy.certs import tls
from proxy.controllers.registration.entries import GUARDED, INVOCATIONS, entry_path
from proxy.kube.api import API, APIError
from proxy.kube.queue import WorkQueue
from proxy.kube.watched import Watched
from proxy.model import canary, names, wire
from proxy.model.canary import Result
from proxy.model.configuration import Configuration, ca_of, client_config
from proxy.routing.route import MUTATING
from proxy.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

# Shorter than any usual scrape interval, so that each scrape sees a new result.
INTERVAL_SECONDS = 10
# A failure is reported only if it is still there this much later, which is long enough for the leader to
# repair an entry. While it lasts, the canary runs at this pace.
CONFIRM_SECONDS = 3
# The pace while a tenant's Pod shows an address that the API server had. See proxy/server/callers.py.
DOUBT_SECONDS = 0.5
# The first proof waits this long for the replica's certificate to be trusted, which usually takes seconds.
START_SECONDS = 30

_APPLY = "application/apply-patch+yaml"  # Unlike a POST, RBAC can limit it to one name.
_GUARD = f'webhook "guard.{names.GROUP}"'
_MAX_MESSAGE = 1024


class CanaryController:
    def __init__(
        self,
        api: API,
        namespace: str,
        guard: Watched[Configuration],
        configurations: Mapping[str, Watched[Configuration]],
        serving: asyncio.Event,
        publish: Callable[[str, str], None],
        came_from: Callable[[str], bool],
        metrics: Metrics,
    ) -> None:
        """`publish` sets an annotation of the Lease. `came_from` is told the API server's address, and says
        whether another of its addresses is in doubt."""
        self._api, self._namespace = api, namespace
        self._guard, self._configurations = guard, configurations
        self._serving, self._publish, self._metrics = serving, publish, metrics
        self._came_from = came_from
        self._last_outcome = "passed"
        self._reported: Result | None = None

    async def run(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._serving.wait(), START_SECONDS)
        try:
            await WorkQueue("canary", self._reconcile).run({"path": ()})
        finally:
            self._metrics.canary_result.clear()
            self._publish(canary.ANNOTATION, "")

    async def _reconcile(self, _: str) -> float:
        configurations = {type_: each.value for type_, each in self._configurations.items()}
        result = await probe(self._api, self._namespace, self._guard.value, configurations)
        self._metrics.canary_probes.labels(result.outcome).inc()
        in_doubt = self._came_from(result.address) if result.address else False
        before, self._last_outcome = self._last_outcome, result.outcome
        if before == "passed" and result.outcome != "passed":
            return CONFIRM_SECONDS
        self._report(result)
        if in_doubt:
            return DOUBT_SECONDS
        return CONFIRM_SECONDS if result.outcome == "failed" else INTERVAL_SECONDS

    def _report(self, result: Result) -> None:
        if self._reported is None or self._reported.reason != result.reason:
            level = logging.INFO if result.outcome == "passed" else logging.WARNING
            fields = {"outcome": result.outcome, "reason": result.reason, "cause": result.message}
            log.log(level, "canary", extra=fields)
        self._reported = result
        self._metrics.canary_result.clear()
        self._metrics.canary_result.labels(result.outcome, result.reason).set(1)
        self._publish(canary.ANNOTATION, wire.encode(result).decode())


async def probe(
    api: API, namespace: str, guard: Configuration | None, configurations: Mapping[str, Configuration | None]
) -> Result:
    """`configurations` are those that hold the entries, by type. None is one that does not exist."""
    result = await _write(api, namespace)
    address = result.address
    if result.outcome != "failed":
        result = _compare(namespace, guard, configurations) or result
    return replace(result, message=result.message[:_MAX_MESSAGE], time=wire.timestamp(), address=address)


async def _write(api: API, namespace: str) -> Result:
    path = f"/apis/{names.API_VERSION}/namespaces/{namespace}/{names.PLURAL}/{canary.ROUTE}"
    query = {"dryRun": "All", "fieldManager": names.PROXY}
    try:
        # A new connection, so that over time the dry runs go through each API server.
        async with api.open(
            "PATCH", path, canary.route(), query=query, content_type=_APPLY, new_connection=True
        ) as response:
            if passed := _passed(response.headers):
                return passed
    except APIError as error:  # Some other policy may refuse what the guard has answered.
        return _passed(error.headers) or _explain(error, namespace)
    return Result(
        "failed",
        "Skipped",
        "the API server admitted a WebhookRoute without the proxy's answer, so configuration "
        f"{names.GUARD_CONFIGURATION} is missing, skipped or ignored; apply the manifests again",
    )


def _passed(headers: Mapping[str, str]) -> Result | None:
    warnings = " ".join(value for name, value in headers.items() if name.lower() == "warning")
    if canary.REPLY not in warnings:
        return None
    return Result(
        "passed", "Reached", "the API server reaches the proxy", address=canary.address_in(warnings)
    )


def _explain(error: APIError, namespace: str) -> Result:
    text = str(error)
    if f"failed calling {_GUARD}" in text:
        if address := canary.address_in(text):
            advice = "if that outlasts the leader's next canary, name the address in allowedCallers"
            message = f"a replica refuses the API server; {advice}: {text}"
            return Result("failed", "Refused", message, address=address)
        advice = f"check Service {namespace}/{names.PROXY}, the network to its Pods, and the guard's caBundle"
        return Result("failed", "Unreachable", f"the API server cannot call the proxy; {advice}: {text}")
    if error.code == 403 and " is forbidden: User " in text:
        advice = "for the proxy's own ServiceAccount, apply this version's manifests or chart"
        return Result("unknown", "Forbidden", f"the canary may not make its dry run; {advice}: {text}")
    return Result("unknown", "NotRun", f"the canary's dry run failed for another cause than the path: {text}")


def _compare(
    namespace: str, guard: Configuration | None, configurations: Mapping[str, Configuration | None]
) -> Result | None:
    """A failed result if an entry differs from the guard. That lasts only if the leader cannot repair it."""
    guard_cas = {
        ca for config in (guard.client_configs() if guard else ()) for ca in tls.split(ca_of(config))
    }
    for type_, configuration in configurations.items():
        subject = f"the {type_} configuration {names.CONFIGURATION}"
        if configuration is None:
            return Result("failed", "NotRegistered", f"{subject} does not exist; apply the manifests again")
        invocations = ("", *INVOCATIONS) if type_ == MUTATING else ("", GUARDED)
        services = [client_config(namespace, entry_path(type_, each), b"")["service"] for each in invocations]
        # Hundreds of entries have the same clientConfig, so each distinct one is checked once.
        for config in {repr(each): each for each in configuration.client_configs()}.values():
            if field := _wrong_field(config, services, guard_cas):
                advice = "see that the leader may patch it, and that nothing else writes it"
                return Result("failed", "WrongEntry", f"an entry of {subject} has a wrong {field}; {advice}")
    return None


def _wrong_field(config: dict[str, Any], services: list[dict[str, Any]], cas: set[bytes]) -> str | None:
    if config.get("service") not in services:
        return "service"
    return None if cas.issubset(tls.split(ca_of(config))) else "caBundle"
