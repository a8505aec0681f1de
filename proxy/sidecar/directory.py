"""The files by which a client finds the sidecar. In a Pod they stand in for the ServiceAccount's.

A client reads its CA once. So the certificate is kept for a sidecar that restarts, and outlasts any Pod. The
CA's key is thrown away, so that the CA vouches for nothing else.
"""

import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from proxy.certs import pki, tls
from proxy.model.names import API_SERVER_HOSTS
from proxy.sidecar.upstream import POD_CA

_LIFETIME = timedelta(days=20 * 365)


class Directory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._serving = path / "sidecar.pem"  # The certificate, its CA and its key.

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with suppress(OSError):
            context.load_cert_chain(self._serving)
            return context
        now = datetime.now(UTC)
        ca = pki.issue_ca("webhook-proxy sidecar", now, _LIFETIME)
        leaf = pki.issue_leaf(ca, ["localhost", "127.0.0.1", *API_SERVER_HOSTS], now, _LIFETIME)
        self._path.mkdir(parents=True, exist_ok=True)
        _replace(self._serving, leaf.certificate + ca.certificate + leaf.key, 0o600)
        context.load_cert_chain(self._serving)
        return context

    def publish(self, tokens: Path | None) -> None:
        """`ca.crt` comes last, so whoever sees it can begin. `tokens` is where the Pod's token is mounted."""
        ca = tls.split(self._serving.read_bytes())[-1]
        if tokens:
            for name in ("token", "namespace"):  # Links follow the kubelet's rotation, as copies would not.
                (self._path / name).unlink(missing_ok=True)
                (self._path / name).symlink_to(tokens / name)
            with suppress(FileNotFoundError):  # Programs also trust this file for other servers.
                ca += POD_CA.read_bytes()
        _replace(self._path / "ca.crt", ca, 0o644)


def _replace(path: Path, content: bytes, mode: int) -> None:
    draft = path.with_suffix(".new")
    draft.touch(mode)
    draft.chmod(mode)
    draft.write_bytes(content)
    draft.replace(path)
