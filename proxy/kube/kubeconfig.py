"""Merging kubeconfig files as kubectl does, and choosing one context from them.

kubernetes_asyncio's own merger lets the last file's `current-context` win where kubectl takes the first,
fails on an empty file, and looks for a user's files beside the kubeconfig that holds the cluster.
"""

import base64
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from proxy.manifests.yaml_syntax import Reader, ReadError

# Relative to the kubeconfig that names them.
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_STATIC_CREDENTIALS = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}

Fields = dict[str, Any]


class KubeconfigError(Exception):
    pass


class Context(NamedTuple):
    """The fields that are set, with absolute paths."""

    cluster: Fields
    user: Fields
    namespace: str

    def credentials(self) -> Fields:
        """The user's fields, without the ways to log in that kubectl would not use."""
        if self.cluster["server"].startswith("http://"):  # No credential travels in the clear.
            return {}
        static = {key: value for key, value in self.user.items() if key not in ("auth-provider", "exec")}
        if "auth-provider" in self.user and not static.keys() & {"token", "tokenFile"}:
            return static | {"token": _oidc_token(self.user["auth-provider"])}
        return static if static.keys() & _STATIC_CREDENTIALS else self.user

    def impersonation(self) -> Iterator[tuple[str, str]]:
        """The request headers for the user's `as` fields."""
        for key, header in ("as", "User"), ("as-uid", "Uid"):
            if key in self.user:
                yield f"Impersonate-{header}", str(self.user[key])
        for group in self.user.get("as-groups", ()):
            yield "Impersonate-Group", str(group)
        for key, values in self.user.get("as-user-extra", {}).items():
            for value in values:
                yield f"Impersonate-Extra-{quote(key, safe='')}", str(value)


class _Merged:
    """The first file that sets the current context, or has an entry of some name, decides it."""

    def __init__(self) -> None:
        self._current = ""
        self._entries: dict[tuple[str, str], Fields] = {}  # By "cluster", "user" or "context", and name.

    def add(self, file: Path) -> None:
        try:
            document: Fields = next(filter(None, Reader(file.read_bytes(), lambda _: None).documents()), {})
            self._current = self._current or str(document.get("current-context") or "")
            for kind in ("cluster", "user", "context"):
                for entry in document.get(f"{kind}s") or ():
                    fields = _resolved(entry.get(kind) or {}, file.absolute().parent)
                    self._entries.setdefault((kind, str(entry["name"])), fields)
        except ReadError as error:  # Its own text may quote a credential.
            line = f", at line {error.line}" if error.line else ""
            raise KubeconfigError(f"{file.name} is not valid YAML{line}") from None
        except (AttributeError, KeyError, TypeError):
            raise KubeconfigError(f"{file.name} does not have the form of a kubeconfig") from None

    def context(self, name: str | None) -> Context:
        if not (name := name or self._current):
            raise KubeconfigError("it sets no current-context")
        context = self._named("context", name)
        cluster = self._named("cluster", str(context.get("cluster", "")))
        scheme, _, address = str(cluster.get("server")).partition("://")
        if scheme.lower() not in ("https", "http"):
            raise KubeconfigError(f"the server of context {name!r} must be a URL that starts with https://")
        user = self._entries.get(("user", str(context.get("user", ""))), {})
        server = f"{scheme.lower()}://{address}"
        return Context(cluster | {"server": server}, user, str(context.get("namespace", "")))

    def _named(self, kind: str, name: str) -> Fields:
        if (kind, name) not in self._entries:
            others = ", ".join(sorted(other for its, other in self._entries if its == kind))
            raise KubeconfigError(f"it has no {kind} {name!r}" + (f", only {others}" if others else ""))
        return self._entries[kind, name]


def existing(files: str) -> list[Path]:
    """Those that exist, of a list in the form of KUBECONFIG."""
    # Path's own methods raise an error if there is no home directory, or if it cannot be read, as in a Pod.
    return list(map(Path, filter(os.path.exists, map(os.path.expanduser, files.split(os.pathsep)))))


def read(files: str, context: str | None) -> Context:
    """That context, or else the current one."""
    if not (found := existing(files)):
        raise KubeconfigError("no such file")
    merged = _Merged()
    for file in found:
        merged.add(file)
    return merged.context(context)


def _resolved(fields: Fields, directory: Path) -> Fields:
    fields = {key: value for key, value in fields.items() if value}
    fields |= {key: str(directory / fields[key]) for key in _FILE_FIELDS if key in fields}
    if os.sep in (command := fields.get("exec", {}).get("command", "")):  # A bare name is looked up in PATH.
        fields["exec"] = fields["exec"] | {"command": str(directory / command)}
    return fields


def _oidc_token(provider: Fields) -> str:
    """The current token of the only auth-provider that kubectl still has.

    kubernetes_asyncio would renew an expired token and not save the result. Many issuers take a refresh token
    only once, so that would log the user's kubectl out.
    """
    if (name := provider.get("name")) != "oidc":
        raise KubeconfigError(f"the auth-provider {name!r} is not supported; use its exec plugin")
    token = str((provider.get("config") or {}).get("id-token", ""))
    try:
        expiry = float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (LookupError, TypeError, ValueError):
        expiry = 0
    if expiry <= time.time():
        raise KubeconfigError("its oidc id-token is missing or has expired; any kubectl request renews it")
    return token
