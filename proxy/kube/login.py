"""Which cluster to talk to, and as whom. Every command logs in by kubectl's rules.

kubernetes_asyncio is used here and nowhere else, to load a context's certificates and tokens, or a Pod's.
"""

import asyncio
import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from proxy.kube import http_proxy, kubeconfig
from proxy.kube.exec_plugin import Credential, ExecPlugin, PluginError
from proxy.kube.kubeconfig import Context
from proxy.model.messages import CommandError

# What a login can raise once it is in use. A token's file may be gone or empty, and a plugin may fail.
ERRORS = (OSError, config.ConfigException, PluginError)


class ConfigurationError(CommandError):
    """There is no usable way to reach a cluster."""


class Login:
    """A server, and what each request to it must carry."""

    def __init__(
        self,
        loaded: Configuration,
        namespace: str,
        impersonation: Sequence[tuple[str, str]] = (),
        plugin: ExecPlugin | None = None,
    ) -> None:
        self.server = str(loaded.host)
        self.namespace = namespace  # The one that kubectl would use without `-n`.
        self._loaded: Any = loaded
        self._impersonation, self._plugin = impersonation, plugin
        self._proxy = http_proxy.chosen(self.server, loaded.proxy)
        self._tls = self._new_tls(loaded.cert_file, loaded.key_file)
        self._credential: Credential | None = None
        self._lock = asyncio.Lock()

    async def credential(self, refused: Credential | None = None) -> Credential | None:
        """The exec plugin's, if any. The plugin runs again once its answer has expired or is refused."""
        if self._plugin is None:
            return None
        async with self._lock:
            if self._credential is None or self._credential is refused or self._credential.expired:
                self._use(await self._plugin.run())
            return self._credential

    async def options(self, headers: dict[str, str]) -> dict[str, Any]:
        """The arguments of an aiohttp request with these headers."""
        token = await self._loaded.get_api_key_with_prefix("BearerToken")
        authorization = [("Authorization", token)] if token else []
        return {
            "headers": [*headers.items(), *authorization, *self._impersonation],
            "ssl": self._tls,
            "server_hostname": self._loaded.tls_server_name if self.server.startswith("https") else None,
            "proxy": self._proxy,
        }

    def _use(self, credential: Credential) -> None:
        self._loaded.api_key = {"BearerToken": f"Bearer {credential.token}"} if credential.token else {}
        previous = self._credential.client_certificate_data if self._credential else ""
        if credential.client_certificate_data not in ("", previous):
            with TemporaryDirectory() as directory:  # OpenSSL takes a key only from a file.
                pem = Path(directory, "client.pem")
                pem.write_text(f"{credential.client_certificate_data}\n{credential.client_key_data}")
                self._tls = self._new_tls(pem)  # aiohttp reuses no connection of another context.
        self._credential = credential

    def _new_tls(self, certificate: Path | str | None, key: str | None = None) -> ssl.SSLContext:
        tls = ssl.create_default_context(cafile=self._loaded.ssl_ca_cert)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Go clients do not apply it, and many clusters fail it.
        if not self._loaded.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if certificate:
            tls.load_cert_chain(certificate, key)
        return tls


async def log_in(file: Path | None, context: str | None) -> Login:
    """Use this file; or else KUBECONFIG or ~/.kube/config; or else the Pod's ServiceAccount."""
    files = str(file or os.environ.get("KUBECONFIG") or "~/.kube/config")
    if _in_pod() and not (file or context or kubeconfig.existing(files)):
        with _explained("the Pod's ServiceAccount"):
            config.load_incluster_config(loaded := Configuration())
            return Login(loaded, _default_namespace())
    with _explained(f"kubeconfig {os.path.expanduser(files)}"):  # noqa: PTH111 (a Pod may have no home)
        login = await _from_context(kubeconfig.read(files, context))
        await login.credential()
        return login


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library lets every kind of error through from a malformed file.
        raise ConfigurationError(f"cannot use {source}: {' '.join(str(error).split())}") from None


async def _from_context(context: Context) -> Login:
    user = context.credentials()
    alone = {
        "clusters": [{"name": "it", "cluster": context.cluster}],
        "users": [{"name": "it", "user": {key: value for key, value in user.items() if key != "exec"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    await config.load_kube_config_from_dict(alone, "it", loaded := Configuration())
    if "tokenFile" in user:  # The library reads it once, but tokens rotate.
        loaded.refresh_api_key_hook = _token_reader(Path(user["tokenFile"]))
    plugin = ExecPlugin(context) if "exec" in user else None
    return Login(loaded, context.namespace or _default_namespace(), list(context.impersonation()), plugin)


def _token_reader(file: Path) -> Callable[[Configuration], None]:
    def refresh(loaded: Configuration) -> None:
        if token := file.read_text().strip():
            loaded.api_key["BearerToken"] = f"Bearer {token}"

    return refresh


def _in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def _default_namespace() -> str:
    if _in_pod():
        with suppress(OSError):
            file = Path(config.incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
            return os.environ.get("POD_NAMESPACE") or file.read_text().strip()
    return "default"
