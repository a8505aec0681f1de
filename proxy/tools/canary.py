"""`webhook-proxy canary`: the leader's proof of the path, made once. `helm test` runs it."""

import asyncio
import time
from pathlib import Path

from proxy.controllers.canary import probe
from proxy.kube.api import API, APIError, connect
from proxy.model import names
from proxy.model.canary import Result
from proxy.model.configuration import COLLECTIONS, Configuration
from proxy.routing.route import VALIDATING

_RETRY_SECONDS = 1


async def prove(
    namespace: str | None, kubeconfig: Path | None, context: str | None, seconds: float
) -> Result:
    """Try until the proof passes, or `seconds` are over."""
    deadline = time.monotonic() + seconds
    async with connect(kubeconfig, context) as api:
        while (result := await _once(api, namespace)).outcome != "passed" and time.monotonic() < deadline:
            await asyncio.sleep(_RETRY_SECONDS)
    return result


async def _once(api: API, namespace: str | None) -> Result:
    try:
        guard = await api.find(f"{COLLECTIONS[VALIDATING]}/{names.GUARD_CONFIGURATION}", Configuration)
        configurations = {
            type_: await api.find(f"{path}/{names.CONFIGURATION}", Configuration)
            for type_, path in COLLECTIONS.items()
        }
    except APIError as error:
        reason = "Forbidden" if error.code == 403 else "NotRun"
        return Result("unknown", reason, f"the webhook configurations cannot be read: {error}")
    return await probe(api, namespace or _installed_in(guard), guard, configurations)


def _installed_in(guard: Configuration | None) -> str:
    services = (config.get("service") for config in (guard.client_configs() if guard else ()))
    return next((service["namespace"] for service in services if service), names.PROXY)
