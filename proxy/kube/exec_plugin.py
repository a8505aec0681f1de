"""Credentials from a kubeconfig's `exec` plugin, as client.authentication.k8s.io specifies.

kubernetes_asyncio runs a plugin once, hides what it asks of the user, and tells it nothing of the cluster.
"""

import asyncio
import base64
import json
import os
import shutil
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from proxy.kube.kubeconfig import Context, Fields

# A plugin may wait for a person to log in through a browser. kubelogin gives them three minutes.
_LOGIN_SECONDS = 300
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


class PluginError(Exception):
    pass


class _Variable(Struct):
    name: str
    value: str = ""


class _Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class Credential(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, Meta(tz=True)] | None = None

    @property
    def expired(self) -> bool:
        return self.expiration_timestamp is not None and self.expiration_timestamp <= datetime.now(UTC)


class _Answer(Struct, rename="camel"):
    api_version: str
    status: Credential


class ExecPlugin:
    def __init__(self, context: Context) -> None:
        try:
            self._exec = msgspec.convert(context.user["exec"], _Exec)
        except msgspec.ValidationError as error:
            raise PluginError(f"the user's exec is not valid: {error}") from None
        self._cluster = context.cluster

    async def run(self) -> Credential:
        output = await self._output()
        try:
            answer = msgspec.json.decode(output, type=_Answer)
        except msgspec.DecodeError as error:
            raise self._error(f"printed no ExecCredential: {error}") from None
        if answer.api_version != self._exec.api_version:
            raise self._error(f"answered in {answer.api_version}, and not in {self._exec.api_version}")
        credential = answer.status
        if not (credential.token or (credential.client_certificate_data and credential.client_key_data)):
            raise self._error("gave neither a token nor a certificate with its key")
        return credential

    async def _output(self) -> bytes:
        """The plugin shares our stderr, on which it may ask the user to log in."""
        mode = self._exec.interactive_mode
        interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
        if mode == "Always" and not interactive:
            raise self._error("needs a terminal, and standard input is not one")
        try:
            process = await asyncio.create_subprocess_exec(
                shutil.which(self._exec.command) or self._exec.command,  # On Windows it may be a .cmd file.
                *self._exec.args or (),
                env=self._environment(interactive),
                stdin=None if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            raise self._error(f"cannot be run: {error.strerror}. {self._exec.install_hint}") from None
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _LOGIN_SECONDS)
        except TimeoutError:
            raise self._error(f"did not finish within {_LOGIN_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        if process.returncode:
            raise self._error(f"failed with exit code {process.returncode}")
        return output

    def _environment(self, interactive: bool) -> dict[str, str]:
        spec: dict[str, Any] = {"interactive": interactive}
        if self._exec.provide_cluster_info:
            spec["cluster"] = _cluster_info(self._cluster)
        request = {"apiVersion": self._exec.api_version, "kind": "ExecCredential", "spec": spec}
        own = {each.name: each.value for each in self._exec.env or ()}
        return {**os.environ, **own, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)}

    def _error(self, what: str) -> PluginError:
        return PluginError(" ".join(f"the exec plugin {self._exec.command} {what}".split()))


def _cluster_info(cluster: Fields) -> Fields:
    info = {key: cluster[key] for key in _CLUSTER_FIELDS if key in cluster} | {"config": None}
    if file := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", base64.b64encode(Path(file).read_bytes()).decode())
    for each in cluster.get("extensions", ()):
        if each.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = each.get("extension")
    return info
