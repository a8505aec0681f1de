"""How the proxy and the API server authenticate to each other."""

import base64
import json
import ssl

import pytest

from tests.support.certificates import client_identity
from tests.support.client import Client
from tests.support.installation import SECRET
from tests.support.manifests import webhook
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant

# No kubelet mounts a ServiceAccount here, so the Kubernetes client is told where else to find one.
MOUNT = """
from kubernetes_asyncio.config import incluster_config
incluster_config.SERVICE_TOKEN_FILENAME = "{0}/token"
incluster_config.SERVICE_CERT_FILENAME = "{0}/ca.crt"
"""


def admission_configuration(directory, client):
    """Has the API server present this certificate to the proxy, as the administrator's guide says."""
    certificate, key, _ = client.write(directory)
    login = {"client-certificate": str(certificate), "client-key": str(key)}
    users = [{"name": "webhook-proxy.webhook-proxy.svc:9443", "user": login}]
    (directory / "users.json").write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "users": users}))
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    own = {
        **version,
        "kind": "WebhookAdmissionConfiguration",
        "kubeConfigFile": str(directory / "users.json"),
    }
    plugins = [
        {"name": f"{each}AdmissionWebhook", "configuration": own} for each in ("Validating", "Mutating")
    ]
    file = directory / "admission.json"
    file.write_text(json.dumps({**version, "kind": "AdmissionConfiguration", "plugins": plugins}))
    return file


def test_as_a_pod_with_client_ca_the_proxy_serves_the_api_server_alone(new_control_plane, tmp_path):
    configuration = admission_configuration(tmp_path / "client", client_identity())
    plane = new_control_plane(flags=[f"--admission-control-config-file={configuration}"])
    plane.install()
    (tmp_path / "token").write_text(plane.token())
    (tmp_path / "ca.crt").write_bytes(plane.identity.ca)
    (tmp_path / "sitecustomize.py").write_text(MOUNT.format(tmp_path))
    environment = {
        "PYTHONPATH": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": plane.host,
        "KUBERNETES_SERVICE_PORT": str(plane.port),
        "KUBECONFIG": str(tmp_path / "not-this-one"),
        "WEBHOOK_PROXY_CLIENT_CA": str(tmp_path / "client/ca.crt"),
    }
    address = plane.api.get("/api/v1/namespaces/webhook-proxy/services/webhook-proxy").ok()["spec"][
        "clusterIP"
    ]
    with (
        Proxy(plane.new_path("proxy.log"), address, environment=environment) as proxy,
        Tenant(plane) as tenant,
    ):
        tenant.route(validating=[webhook("/warn")], mutating=[webhook("/label")])
        assert tenant.create().ok()["metadata"]["labels"] == {"mutated": "true"}

        ca = base64.b64decode(plane.api.get(SECRET).ok()["data"]["ca.crt"])
        stranger = Client(address, 9443, ca=ca, server_name="webhook-proxy.webhook-proxy.svc")
        with stranger, pytest.raises(OSError) as refusal:
            stranger.post("/validate", tenant.backend.calls[-1].body)
        assert not isinstance(refusal.value, ssl.SSLCertVerificationError | ConnectionRefusedError)
        assert len(tenant.backend.calls) == 2
        assert proxy.scrape(token=plane.admin_token).status == 200  # A scraper needs no client certificate.
