"""A real etcd and kube-apiserver, with no nodes. Every Service gets a loopback address that tests bind."""

import ipaddress
import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

from tests.support.certificates import identity
from tests.support.client import Client
from tests.support.process import Process
from tests.support.tools import ROOT, tool

INSTALL = ROOT / "deploy" / "install.yaml"
PROXY = "webhook-proxy"

# Each control plane claims one block of 2,046 Services, and listens on the block's own first address.
_RANGE, _BLOCK_PREFIX = ipaddress.ip_network("127.77.0.0/16"), 21
_CLAIM_PORT, _ETCD_PORT, _ETCD_PEER_PORT, _API_PORT = 16440, 16441, 16442, 16443


class ControlPlane:
    """Use as a context manager. `api` is a client with every right.

    `controllers` names kube-controller-manager's, such as "namespace", "garbagecollector" and
    "clusterrole-aggregation". With `audit`, the metadata of every write goes to `audit_events()`.
    A shorter `prefix` claims several blocks, for more Services.
    """

    def __init__(self, directory, *, controllers=(), flags=(), audit=False, prefix=_BLOCK_PREFIX):
        self.directory, self._prefix = directory, prefix
        self._controllers, self._flags, self._audit = controllers, list(flags), audit
        self.admin_token = secrets.token_hex(16)
        self._numbers = itertools.count()
        self._stack = ExitStack()
        self.port = _API_PORT

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self._stack)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_api_server(self):
        self.api_server = self.spawn_api_server(self.port, self.etcd_url)
        self.api_server.wait_until(lambda: self.api.get("/readyz").status == 200)
        self.api_server.wait_until(lambda: self.api.get("/api/v1/namespaces/default").status == 200)

    def spawn_api_server(self, port, etcd_url):
        """The process of one more API server of this cluster. It has yet to become ready."""
        return self._spawn("kube-apiserver", *self._api_server_flags(port, etcd_url), *self._flags)

    def stop_api_server(self):
        self.api_server.kill()

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def lose_every_object(self):
        """The API server starts again on an empty part of etcd."""
        self._flags.append(f"--etcd-prefix=/after-loss-{next(self._numbers)}")
        self.restart_api_server()

    def client(self, *, user=None, groups=(), token=None, port=None, timeout=60):
        """A client for the administrator, for `user` (by impersonation), or for the owner of `token`."""
        headers = {"Authorization": f"Bearer {token or self.admin_token}"}
        if user:
            headers["Impersonate-User"] = user
        # A header is repeated by spelling its name in another case.
        for count, group in enumerate(groups):
            headers["IMPERSONATE-GROUP"[:count] + "impersonate-group"[count:]] = group
        client = Client(self.host, port or self.port, ca=self.identity.ca, headers=headers, timeout=timeout)
        return self._stack.enter_context(client)

    def kubeconfig(self, *, user=None, groups=(), token=None, token_file=None, server=None):
        """The path of a new kubeconfig, for the same identities as `client`, or for a token in a file."""
        login = {"tokenFile": str(token_file)} if token_file else {"token": token or self.admin_token}
        if user:
            login |= {"as": user, "as-groups": list(groups)}
        cluster = {"server": server or self.url, "certificate-authority-data": self.identity.ca_bundle}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": login}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        }
        path = self.new_path("kubeconfig")
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def token(self, namespace=PROXY, name=PROXY, seconds=86400):
        """A ServiceAccount's token, by default the proxy's."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return self.api.post(path, {"spec": {"expirationSeconds": seconds}}).ok()["status"]["token"]

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def run(self, program, *arguments, stdin=None, kubeconfig=None, check=True):
        """Run kubectl or helm, as the administrator unless given a kubeconfig. Returns a CompletedProcess."""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "KUBECONFIG": str(kubeconfig or self.admin_kubeconfig),
        }
        command = [tool(program), *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin, env=environment, capture_output=True, text=True, timeout=180, check=False
        )
        assert done.returncode == 0 or not check, f"{program} {arguments} failed: {done.stderr}"
        return done

    def apply(self, *objects, **options):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-f", "-", stdin=listed, **options)

    def install(self):
        """Apply the shipped manifests."""
        self.kubectl("apply", "-f", INSTALL)
        self.api_server.wait_until(
            lambda: self.api.get("/apis/webhookproxy.dev/v1alpha1/webhookroutes").status == 200
        )

    def minor_version(self):
        return int(self.api.get("/version").ok()["minor"].rstrip("+"))

    def audit_events(self):
        complete_lines = (self.directory / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in complete_lines]

    def new_path(self, name):
        return self.directory / f"{next(self._numbers)}-{name}"

    def _choose_addresses(self):
        self.services, self._claims = _claim_addresses(self._prefix, self._stack)
        self.host = str(self.services.network_address)

    def _start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        self._choose_addresses()
        self.url = f"https://{self.host}:{self.port}"
        self.identity = identity(self.host, "127.0.0.1", str(self.services[1]))
        self.identity.write(self.directory)
        (self.directory / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        if self._audit:
            self._flags += self._audit_flags()
        self.api = self.client()
        self.admin_kubeconfig = self.kubeconfig()

        self._stack.callback(shutil.rmtree, self.directory / "etcd", ignore_errors=True)
        self.etcd_url = f"http://{self.host}:{_ETCD_PORT}"
        peer = f"http://{self.host}:{_ETCD_PEER_PORT}"
        self.etcd = self._spawn(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--log-level=error",
        )
        self.start_api_server()
        if self._controllers:
            self.controller_manager(*self._controllers)

    def controller_manager(self, *controllers, flags=()):
        """Runs these controllers until the control plane stops, or until the process's context ends."""
        return self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.admin_kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--service-account-private-key-file={self.directory / 'tls.key'}",
            "--leader-elect=false",
            "--secure-port=0",
            *flags,
        )

    def _spawn(self, program, *flags):
        # The child inherits the claim, so the block stays taken even if it outlives the tests.
        process = Process([tool(program), *flags], self.new_path(f"{program}.log"), pass_fds=self._claims)
        return self._stack.enter_context(process)

    def _api_server_flags(self, port, etcd_url):
        certificate, key = self.directory / "tls.crt", self.directory / "tls.key"
        return [
            f"--etcd-servers={etcd_url}",
            f"--bind-address={self.host}",
            f"--secure-port={port}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={self.services}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={self.directory / 'tls.key'}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--disable-admission-plugins=ServiceAccount",
            "--profiling=false",
        ]

    def _audit_flags(self):
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete"]}],
        }
        (self.directory / "audit-policy.json").write_text(json.dumps(policy))
        return [
            f"--audit-policy-file={self.directory / 'audit-policy.json'}",
            f"--audit-log-path={self.directory / 'audit.log'}",
        ]


def _claim_addresses(prefix, stack):
    """A free network, and the descriptors of the sockets that hold its blocks until `stack` closes."""
    for network in _RANGE.subnets(new_prefix=prefix):
        with suppress(OSError), ExitStack() as attempt:
            claims = []
            for block in network.subnets(new_prefix=_BLOCK_PREFIX):
                claim = attempt.enter_context(socket.socket())
                claim.bind((str(block.network_address), _CLAIM_PORT))
                claims.append(claim.fileno())
            stack.push(attempt.pop_all())
            return network, claims
    raise RuntimeError("no block of 127.77.0.0/16 can be bound: this needs Linux, and fewer control planes")
