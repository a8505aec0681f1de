"""The kubeconfigs that people hold. kubectl is the oracle: the API server must take us for the same user."""

import asyncio
import base64
import json
import os
import pwd
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes_asyncio.config import incluster_config

from proxy.certs import pki
from proxy.kube.api import APIError, connect
from proxy.kube.login import ConfigurationError
from tests.support import commands
from tests.support.http_proxy import HTTPProxy
from tests.support.process import Process
from tests.support.relay import Relay
from tests.support.tools import tool

PAIRS = {name: pki.issue_ca(name, datetime.now(UTC), timedelta(days=1)) for name in ("carol", "dave")}
ALICE, BOB = (f"system:serviceaccount:default:{name}" for name in ("alice", "bob"))
EXEC_VERSION = "client.authentication.k8s.io/v1"
# Each run records what it was given, and gives the next status of its list, or the last one again.
PLUGIN = f"""#!{sys.executable} -I
import json, os, pathlib, sys
runs = pathlib.Path(sys.argv[0]).with_name("runs")
with runs.open("a") as file:
    print(json.dumps([os.environ.get("REALM"), json.loads(os.environ["KUBERNETES_EXEC_INFO"])]), file=file)
print("open the login page", file=sys.stderr)
statuses = json.loads(sys.argv[1])
status = statuses[min(len(runs.read_text().splitlines()), len(statuses)) - 1]
print(json.dumps(dict(apiVersion="{EXEC_VERSION}", kind="ExecCredential", status=status)))
"""


@pytest.fixture(scope="module")
def plane(new_control_plane, tmp_path_factory):
    clients = tmp_path_factory.mktemp("clients") / "ca.crt"
    clients.write_bytes(b"".join(pair.certificate for pair in PAIRS.values()))
    plane = new_control_plane(flags=[f"--client-ca-file={clients}"])
    for name in "alice", "bob":
        plane.api.post("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": name}}).ok()
    plane.alice, plane.bob = plane.token("default", "alice"), plane.token("default", "bob")
    return plane


class Desk:
    """A user's home and environment, which kubectl and our client share."""

    def __init__(self, plane, home):
        self.plane, self.home = plane, home

    def write(self, path=".kube/config", name="main", *, cluster=None, user=None, current=True, **context):
        """One context, whose cluster and user have its name. In `cluster`, None removes a field."""
        usual = {"server": self.plane.url, "certificate-authority-data": self.plane.identity.ca_bundle}
        cluster = {key: value for key, value in (usual | (cluster or {})).items() if value is not None}
        document = {
            "current-context": name if current else "",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": self.plane.alice}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        }
        return self.file(path, yaml.safe_dump(document))

    def file(self, path, content):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def plugin(self, *statuses, **fields):
        self.file(".kube/bin/login", PLUGIN).chmod(0o700)
        own = {"apiVersion": EXEC_VERSION, "command": "bin/login", "interactiveMode": "IfAvailable"}
        return {"exec": {**own, "args": [json.dumps(statuses)], **fields}}

    def runs(self):
        return list(map(json.loads, (self.home / ".kube/bin/runs").read_text().splitlines()))

    def kubectl(self, *arguments):
        command = [self.program, *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)

    def ours(self, connection=None):
        async def ask():
            async with connection or connect(None) as api:
                return await whoami(api)

        return asyncio.run(ask())

    def user(self, kubeconfig=None, context=None):
        """The name that both are known by."""
        flags = [f"--{k}={v}" for k, v in {"kubeconfig": kubeconfig, "context": context}.items() if v]
        done = self.kubectl("auth", "whoami", "-o=json", *flags)
        assert done.returncode == 0, done.stderr
        ours = self.ours(connect(kubeconfig, context))
        assert ours == json.loads(done.stdout)["status"]["userInfo"]
        return ours["username"]

    def namespace(self, context=None):
        """The one that both use."""

        async def ours():
            async with connect(None, context) as api:
                return api.namespace

        refusal = self.kubectl("get", "pods", f"--context={context or ''}").stderr
        namespace = asyncio.run(ours())
        assert f'in the namespace "{namespace}"' in refusal
        return namespace

    def failure(self, context=None):
        """Our message, where kubectl fails too."""
        assert self.kubectl("auth", "whoami", f"--context={context or ''}").returncode == 1
        with pytest.raises((ConfigurationError, APIError)) as error:
            self.ours(connect(None, context))
        return str(error.value)


async def whoami(api, **options):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return (await api.send("POST", path, {}, dict, **options))["status"]["userInfo"]


@pytest.fixture
def desk(plane, tmp_path, monkeypatch):
    desk = Desk(plane, tmp_path)
    desk.program = tool("kubectl")
    for name in list(os.environ):
        if re.fullmatch(r"KUBE.*|POD_NAMESPACE|\w+_PROXY", name.upper()):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Where kubectl turns if it finds no cluster. Its own default is a port that somebody else may have.
    monkeypatch.setenv("KUBERNETES_MASTER", plane.url)
    desk.set = lambda **values: [monkeypatch.setenv(name, str(value)) for name, value in values.items()]
    return desk


def joined(*files):
    return os.pathsep.join(map(str, files))


def certificate(name):
    pair = PAIRS[name]
    return {"clientCertificateData": pair.certificate.decode(), "clientKeyData": pair.key.decode()}


def test_the_flag_comes_before_the_variable_and_that_before_the_home_directory(desk, plane):
    desk.write()
    assert desk.user() == ALICE
    desk.set(KUBECONFIG=desk.write("other", user={"token": plane.bob}))
    assert desk.user() == BOB
    assert desk.user(plane.admin_kubeconfig) == "admin"


def test_release_uses_the_context_that_it_is_given(desk, plane):
    desk.set(KUBECONFIG=joined(desk.write(), desk.write("second", "bob", user={"token": plane.bob})))
    assert f'User "{BOB}" cannot get' in commands.run("release", "a.b.example", "--context=bob").err


def test_among_several_files_the_first_to_set_a_thing_wins(desk, plane):
    files = [
        desk.home / "absent",
        "",
        desk.file("empty", "# Nothing yet.\n"),
        desk.file("bare", "clusters: null\ncurrent-context: ''\n"),
        desk.write("first", "work", namespace="shop"),
        desk.write("second", "work", user={"token": plane.bob}, namespace="shadowed"),
        desk.write("third", "play", user={"token": plane.bob}),
    ]
    desk.set(KUBECONFIG=joined(*files))
    assert (desk.user(), desk.namespace()) == (ALICE, "shop")
    assert (desk.user(context="play"), desk.namespace("play")) == (BOB, "default")
    assert desk.failure("paly").endswith("it has no context 'paly', only play, work")


def test_a_relative_path_starts_at_the_file_that_holds_it(desk, plane):
    desk.file("clusters/ca.crt", plane.identity.ca)
    desk.file("users/tls.crt", PAIRS["carol"].certificate)
    desk.file("users/tls.key", PAIRS["carol"].key)
    trust = {"certificate-authority": "ca.crt", "certificate-authority-data": ""}
    login = {"client-certificate": "tls.crt", "client-key": "tls.key"}
    users = desk.file("users/config", json.dumps({"users": [{"name": "main", "user": login}]}))
    desk.set(KUBECONFIG=joined(users, desk.write("clusters/config", cluster=trust)))
    assert desk.user() == "carol"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(desk, encoding):
    file = desk.write()
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert desk.user() == ALICE


def test_a_token_file_may_end_with_a_line_break(desk, plane):
    desk.file(".kube/token", f"{plane.bob}\n")
    desk.write(user={"tokenFile": "token"})
    assert desk.user() == BOB


def test_a_user_is_impersonated_with_every_attribute(desk, plane):
    user = json.loads(plane.admin_kubeconfig.read_text())["users"][0]["user"]
    extra = {"example.com/scope": ["a", "b"]}
    desk.write(
        user={**user, "as": "erin", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    )
    assert desk.user() == "erin"


def test_an_exec_plugin_is_given_what_kubectl_gives_it_and_may_talk_to_the_user(desk, plane, capfd):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "shop"}}]
    user = desk.plugin({"token": plane.bob}, env=[{"name": "REALM", "value": "eu"}], provideClusterInfo=True)
    desk.write(user=user, cluster={"extensions": extensions})
    assert desk.user() == BOB
    by_kubectl, by_us = desk.runs()
    assert by_us == by_kubectl
    assert "open the login page" in capfd.readouterr().err


def test_a_token_beside_an_exec_plugin_wins(desk, plane):
    desk.write(user={**desk.plugin({"token": plane.bob}), "token": plane.alice})
    assert desk.user() == ALICE


@pytest.mark.parametrize("kind", ["token", "certificate"])
async def test_an_exec_plugin_runs_again_once_its_credential_has_expired(desk, plane, kind):
    old, new, name = {
        "token": ({"token": plane.alice}, {"token": plane.bob}, BOB),
        "certificate": (certificate("carol"), certificate("dave"), "dave"),
    }[kind]
    past, future = ((datetime.now(UTC) + timedelta(minutes=minutes)).isoformat() for minutes in (-1, 4))
    plugin = desk.plugin(*[old | {"expirationTimestamp": past}] * 2, new | {"expirationTimestamp": future})
    async with connect(desk.write(user=plugin)) as api:
        assert (await whoami(api))["username"] != name
        users = await asyncio.gather(*(whoami(api, new_connection=n % 2) for n in range(6)))
    assert {each["username"] for each in users} == {name}
    assert len(desk.runs()) == 3


async def test_a_refused_token_is_replaced_once_and_no_request_fails(desk, plane):
    desk.write(user=desk.plugin({"token": "revoked"}, {"token": plane.bob}))
    async with connect(None) as api:
        users = await asyncio.gather(*(whoami(api) for _ in range(5)))
    assert ({each["username"] for each in users}, len(desk.runs())) == ({BOB}, 2)


@pytest.mark.parametrize(
    ("status", "fields", "message"),
    [
        ({"token": "revoked"}, {}, "Unauthorized"),
        ({}, {}, "gave neither a token nor a certificate"),
        (
            {},
            {"command": "no-such-login", "installHint": "Install\nit."},
            "no-such-login cannot .* Install it",
        ),
        ({}, {"command": "false"}, "the exec plugin false failed with exit code 1"),
        ({}, {"command": "true"}, "printed no ExecCredential"),
        ({"token": "t"}, {"interactiveMode": "Always"}, "needs a terminal"),
        ({"token": "t"}, {"apiVersion": f"{EXEC_VERSION}beta1"}, "answered in .*/v1, and not in .*/v1beta1"),
    ],
)
def test_an_exec_plugin_that_gives_no_login_is_explained(desk, status, fields, message):
    desk.write(user=desk.plugin(status, **fields))
    assert re.search(message, desk.failure())


def test_the_oidc_auth_provider_sends_its_token(desk, plane):
    settings = {"id-token": plane.bob, "client-id": "kubectl", "idp-issuer-url": plane.url}
    desk.write(user={"auth-provider": {"name": "oidc", "config": settings}})
    assert desk.user() == BOB


def test_an_expired_oidc_token_is_left_for_kubectl_to_renew(desk, plane, http_proxy):
    """A refresh token that is used and not saved would end the user's login."""
    claims = base64.urlsafe_b64encode(b'{"exp": 1}').decode().rstrip("=")
    settings = {"id-token": f"e30.{claims}.x", "refresh-token": "once", "idp-issuer-url": http_proxy.url}
    settings |= {"client-id": "kubectl", "client-secret": "none"}
    desk.write(user={"auth-provider": {"name": "oidc", "config": settings}})
    with pytest.raises(ConfigurationError, match="has expired; any kubectl request renews it"):
        desk.ours()
    assert http_proxy.requests == []


def test_an_auth_provider_that_kubectl_has_dropped_is_refused_by_name(desk):
    desk.write(user={"auth-provider": {"name": "azure"}})
    assert desk.failure().endswith("the auth-provider 'azure' is not supported; use its exec plugin")


def test_the_server_is_verified_under_tls_server_name(desk, plane):
    desk.write(cluster={"tls-server-name": "other.test"})
    assert "other.test" in desk.failure()
    desk.write(cluster={"certificate-authority-data": None})
    assert "certificate verify failed" in desk.failure()
    desk.write(cluster={"certificate-authority-data": None, "insecure-skip-tls-verify": True})
    assert desk.user() == ALICE


def test_a_server_without_a_scheme_is_explained(desk, plane):
    desk.write(cluster={"server": f"{plane.host}:{plane.port}"})
    assert desk.failure().endswith("must be a URL that starts with https://")


def test_a_server_may_have_a_path_and_gets_no_token_in_the_clear(desk, plane):
    prefix = "/k8s/clusters/c-1/"
    login = f"--kubeconfig={desk.write('gateway', user={'token': plane.bob})}"
    command = [desk.program, "proxy", login, "--port=0", f"--api-prefix={prefix}"]
    with Process(command, desk.home / "gateway.log") as gateway:
        address = gateway.wait_until(lambda: re.search(r"127\.0\.0\.1:\d+", gateway.output))[0]
        desk.write(cluster={"server": f"http://{address}{prefix}"})
        assert desk.user() == BOB  # The gateway would have passed Alice's token on.


@pytest.fixture
def remote(plane):
    """A cluster at a relay on 127.0.0.1. Linux also takes 0.0.0.0 for that, and Go not for loopback."""
    with Relay(plane) as relay:
        yield {"server": relay.url.replace("127.0.0.1", "0.0.0.0"), "tls-server-name": plane.host}


@pytest.fixture
def http_proxy(plane):
    with HTTPProxy(plane) as proxy:
        yield proxy


def test_proxy_url_wins_over_the_environment_and_may_hold_a_login(desk, remote, http_proxy):
    desk.write(cluster={**remote, "proxy-url": http_proxy.url.replace("//", "//erin:sesame@")})
    desk.set(HTTPS_PROXY=desk.plane.url, NO_PROXY="*")
    assert desk.user() == ALICE
    login = f"Proxy-Authorization: Basic {base64.b64encode(b'erin:sesame').decode()}"
    assert [login in head and "Bearer" not in head for head in http_proxy.requests] == [True, True]

    http_proxy.status = "407 Proxy Authentication Required"
    assert desk.failure().endswith("server: the HTTP proxy answered 407 Proxy Authentication Required")


@pytest.mark.parametrize(
    ("no_proxy", "tunnels"), [("", 2), ("a.test, 0.0.0.0/8", 0), ("0.0.0.0:{port}", 0), ("0.0.0.0:1", 2)]
)
def test_https_proxy_is_used_unless_no_proxy_covers_the_server(desk, remote, http_proxy, no_proxy, tunnels):
    desk.write(cluster=remote)
    port = remote["server"].rpartition(":")[2]
    desk.set(HTTPS_PROXY=http_proxy.url.removeprefix("http://"), NO_PROXY=no_proxy.format(port=port))
    assert (desk.user(), len(http_proxy.requests)) == (ALICE, tunnels)


def test_loopback_is_never_proxied(desk, http_proxy):
    desk.write()
    desk.set(HTTPS_PROXY=http_proxy.url)
    assert (desk.user(), http_proxy.requests) == (ALICE, [])


def test_a_socks_proxy_is_refused_by_name(desk, http_proxy):
    desk.write(cluster={"proxy-url": http_proxy.url.replace("http", "socks5")})
    with pytest.raises(ConfigurationError, match="proxy-url has the scheme 'socks5'"):
        desk.ours()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("users:\n- user: {token: sesame\n", "config is not valid YAML, at line 3"),
        ("users: [sesame]", "config does not have the form of a kubeconfig"),
        ("users: []", "it sets no current-context"),
        ("current-context: a\ncontexts: [{name: a, context: {cluster: b}}]", "it has no cluster 'b'"),
    ],
)
def test_a_damaged_file_is_explained_and_not_quoted(desk, content, message):
    file = desk.file(".kube/config", content)
    assert desk.failure() == f"cannot use kubeconfig {file}: {message}"


async def test_in_a_pod_a_kubeconfig_comes_before_the_service_account(desk, plane, monkeypatch):
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(desk.file("pod/token", plane.bob)))
    monkeypatch.setattr(
        incluster_config, "SERVICE_CERT_FILENAME", str(desk.file("pod/ca", plane.identity.ca))
    )
    desk.file("pod/namespace", "jobs")
    desk.set(KUBERNETES_SERVICE_HOST=plane.host, KUBERNETES_SERVICE_PORT=plane.port)

    async def found(connection):
        async with connection as api:
            return (await whoami(api))["username"], api.namespace

    assert await found(connect(None)) == (BOB, "jobs")
    with monkeypatch.context() as homeless:  # As a container whose user is not in /etc/passwd.
        homeless.delenv("HOME")
        homeless.setattr(pwd, "getpwuid", {}.__getitem__)
        assert await found(connect(None)) == (BOB, "jobs")
    desk.set(KUBECONFIG=desk.write("mounted", namespace="shop"))
    assert await found(connect(None)) == (ALICE, "shop")


@pytest.mark.parametrize("scheme", ["http", "HTTP"])
@pytest.mark.parametrize("command", ["release a.b.example", "import -n shop", "status", "scan", "canary"])
async def test_no_command_sends_a_token_in_the_clear(desk, scheme, command):
    heard = []

    async def refuse(request):
        heard.append(request.headers.get("Authorization"))
        return web.Response(status=403)

    async with RawTestServer(refuse) as server:
        file = desk.write(cluster={"server": f"{scheme}://{server.host}:{server.port}"})
        stream = [commands.configuration(commands.native())]
        await asyncio.to_thread(commands.run, *command.split(), "--kubeconfig", file, stdin=stream)
    assert set(heard) == {None}
