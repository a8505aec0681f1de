"""A CRD's `spec.conversion`: pointing it at the proxy, and handing it back."""

from typing import Any

from msgspec import json

from proxy.certs import tls
from proxy.kube.api import API, MERGE_PATCH, APIError
from proxy.model import names, wire
from proxy.model.configuration import COLLECTIONS, Definition, ca_of, client_config
from proxy.model.objects import AnnotatedObject
from proxy.routing.route import VALIDATING

COLLECTION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# On a CRD that the proxy has taken: its `spec.conversion` from before, as JSON.
PREVIOUS = f"{names.GROUP}/previous-conversion"


def patch_to_take(crd: Definition, namespace: str, ca: bytes) -> dict[str, Any] | None:
    """The merge patch that points the CRD at the proxy, if it needs one."""
    webhook = {"clientConfig": client_config(namespace, "/convert", ca), "conversionReviewVersions": ["v1"]}
    wanted = {"strategy": "Webhook", "webhook": webhook}
    if crd.spec.conversion == wanted:
        return None
    # Applying an operator's manifest again restores its Service but keeps the proxy's CA. Such a mixture
    # cannot work, so it must not replace the saved value.
    partly_ours = crd.points_at_proxy() or set(tls.split(ca)) & set(tls.split(ca_of(crd.client_config)))
    saved = {} if partly_ours else {PREVIOUS: json.encode(crd.spec.conversion).decode()}
    return {
        "metadata": {"annotations": saved},
        "spec": {"conversion": _replacing(crd.spec.conversion, wanted)},
    }


class ReleaseError(Exception):
    """A CRD cannot be handed back."""


async def release(api: API, name: str) -> str:
    """Restore a CRD's earlier conversion, and say what was done."""
    path = f"{COLLECTION}/{name}"
    if (crd := await api.find(path, Definition)) is None:
        return "does not exist"
    if crd.points_at_proxy():
        _previous(crd)  # Fail before anything changes.
    await _mark_released(api, crd)
    for _ in range(5):
        crd = await api.get(path, Definition)
        if PREVIOUS not in crd.metadata.annotations and not crd.points_at_proxy():
            return "does not use the proxy, and is marked so that the proxy does not take it"
        restored = _previous(crd) if crd.points_at_proxy() else crd.spec.conversion
        patch = {
            "metadata": {"resourceVersion": crd.metadata.resource_version, "annotations": {PREVIOUS: None}},
            "spec": {"conversion": _replacing(crd.spec.conversion, restored)},
        }
        try:
            await api.send("PATCH", path, patch, Definition, content_type=MERGE_PATCH)
        except APIError as error:
            if error.code != 409:
                raise
        else:
            return f"released; its conversion strategy is {restored.get('strategy')}"
    raise ReleaseError("it keeps changing; try again")


async def _mark_released(api: API, crd: Definition) -> None:
    path = f"{COLLECTIONS[VALIDATING]}/{names.GUARD_CONFIGURATION}"
    mark = {"metadata": {"annotations": {crd.release_mark: crd.metadata.name}}}
    try:
        await api.send("PATCH", path, mark, AnnotatedObject, content_type=MERGE_PATCH)
    except APIError as error:
        if error.code != 404:  # The proxy is already uninstalled.
            raise


def _previous(crd: Definition) -> dict[str, Any]:
    try:
        return wire.read(dict[str, Any], crd.metadata.annotations.get(PREVIOUS, "").encode())
    except wire.MalformedError:
        raise ReleaseError(
            f"it points at the proxy, but its annotation {PREVIOUS} is missing or damaged; "
            "set spec.conversion by hand"
        ) from None


def _replacing(old: Any, new: Any) -> Any:
    """The merge patch that turns `old` into `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: _replacing(old.get(key), value) for key, value in new.items()}
