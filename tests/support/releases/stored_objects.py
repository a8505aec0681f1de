"""Recording what a release stores in a cluster, and storing it again without that release.

A recording has `${name}` for each value that differs from one cluster to the next.
"""

import json
from string import Template

from tests.support.definitions import CRDS
from tests.support.installation import GUARD, SECRET
from tests.support.releases import key_material
from tests.support.releases.estate import ISSUED_SECRET, POLICY, RELEASED_BEFORE
from tests.support.waiting import eventually

_BY_KUBECTL = "kubectl.kubernetes.io/last-applied-configuration"
_ANY_TIME = "2000-01-01T00:00:00Z"
# Under these names a recording has the format of each Secret's keys.
_SECRETS = {"keys": SECRET, "issued keys": ISSUED_SECRET}


def record(estate):
    stored = estate.stored()
    secrets = {name: stored[path]["data"] for name, path in _SECRETS.items() if path in stored}
    text = json.dumps({path: _written_part(each) for path, each in stored.items()})
    for name, value in _variables(estate, secrets).items():
        text = text.replace(value, f"${{{name}}}")
    assert "LS0tLS1CRUdJTi" not in text, "PEM in base64 is left"
    formats = {name: key_material.format_of(data) for name, data in secrets.items()}
    return {**formats, "objects": json.loads(text)}


def restore(estate, recording):
    """Call it with the release's manifests applied and no proxy running."""
    secrets = {name: key_material.generate(recording[name]) for name in _SECRETS if name in recording}
    api, variables = estate.api, _variables(estate, secrets)
    objects = json.loads(_Recording(json.dumps(recording["objects"])).substitute(variables))

    api.patch(GUARD, {"webhooks": None}).ok()  # Nothing could answer for it.
    for path in [
        path for path in objects if path in (*_SECRETS.values(), POLICY) or "/webhookroutes/" in path
    ]:
        _create(api, path, objects.pop(path))
    for path, each in objects.items():
        api.patch(path, each).ok()
    if estate.issued:
        estate.serve_issued_certificate()


class _Recording(Template):
    idpattern = r"[a-z.-]+"


def _create(api, path, manifest):
    eventually(lambda: api.post(path.rpartition("/")[0], manifest).ok())
    if "status" in manifest:
        api.patch(f"{path}/status", {"status": manifest["status"]}).ok()


def _variables(estate, secrets):
    return {
        **secrets["keys"],
        **{f"issued-{name}": value for name, value in secrets.get("issued keys", {}).items()},
        **{f"{each.namespace}-ca": each.backend.identity.ca_bundle for each in estate.tenants},
        "released-uid": estate.api.get(f"{CRDS}/{RELEASED_BEFORE}").ok()["metadata"]["uid"],
    }


def _written_part(stored):
    """Without what the API server, kubectl and the clock add."""
    kept = ("name", "labels", "annotations", "finalizers")
    metadata = {key: value for key, value in stored["metadata"].items() if key in kept}
    metadata.get("annotations", {}).pop(_BY_KUBECTL, None)
    part = {**stored, "metadata": {key: value for key, value in metadata.items() if value}}
    if stored["kind"] == "CustomResourceDefinition":
        return {"metadata": part["metadata"], "spec": {"conversion": stored["spec"]["conversion"]}}
    for condition in part.get("status", {}).get("conditions", []):
        condition["lastTransitionTime"] = _ANY_TIME
    return part
