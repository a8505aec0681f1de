"""What only a real kubelet, container runtime and kube-proxy can show. The last test uninstalls."""

import base64
import json
import shutil

import pytest

from proxy import __version__
from proxy.certs import pki
from tests.node.cluster import IMAGE, OPERATOR, PATIENCE, SERVER, patiently
from tests.support.certificates import identity
from tests.support.chart import pod_spec
from tests.support.control_plane import PROXY
from tests.support.installation import GUARD, MUTATING, VALIDATING
from tests.support.issued import NAME, identity_in, secret_of
from tests.support.manifests import config_map, route, rule, unique, webhook
from tests.support.manual import Reader
from tests.support.proxy import samples_in
from tests.support.site import review

pytestmark = pytest.mark.timeout(3 * PATIENCE)

HOME = f"/api/v1/namespaces/{PROXY}"
SERVER_NAME = f"{PROXY}.{PROXY}.svc"
FIRST_BACKEND = {"service": {"name": "owners", "port": 8443}, "issueCertificate": True}

# OpenShift runs a Pod as a user that the image does not know, in the root group.
ASSIGNED_USER = "podSecurityContext.runAsUser=1000680000,securityContext.runAsGroup=0"

CALLER = """
import http.client, ssl, sys
address, review = sys.argv[1:]
for _ in range(10):
    connection = http.client.HTTPSConnection(address, 9443, context=ssl._create_unverified_context())
    connection.request("POST", "/validate", review, {"Content-Type": "application/json"})
    answer = connection.getresponse()
    print(answer.status, answer.read())
"""

SCRAPER = """
import http.client, socket, ssl, sys
name, ca, *addresses = sys.argv[1:]
context = ssl.create_default_context(cadata=ca)
token = open("/var/run/secrets/kubernetes.io/serviceaccount/token").read()
for address in addresses:
    for headers in ({}, {"Authorization": f"Bearer {token}"}):
        connection = http.client.HTTPConnection(name)
        connection.sock = context.wrap_socket(socket.create_connection((address, 8443)), server_hostname=name)
        connection.request("GET", "/metrics", headers=headers)
        answer = connection.getresponse()
        print("status", answer.status)
        print(answer.read().decode())
"""


def replicas(cluster):
    return cluster.pods(PROXY, f"app.kubernetes.io/name={PROXY}")


def container_status(pod):
    (only,) = pod["status"]["containerStatuses"]
    return only


def wait_for_rollout(cluster, admin):
    admin.type(f"kubectl -n {PROXY} rollout status deployment/{PROXY} --timeout={PATIENCE}s")
    patiently(lambda: len(replicas(cluster)) == 2)


def test_the_admins_guide_installs_two_replicas_and_helm_test_passes(cluster, admin):
    statuses = map(container_status, replicas(cluster))
    assert [(each["ready"], each["restartCount"]) for each in statuses] == [(True, 0)] * 2
    assert cluster.api.get(f"{HOME}/pods/webhook-proxy-test").ok()["status"]["phase"] == "Succeeded"


def test_the_image_holds_this_version_and_no_build_tools_and_runs_confined(cluster, admin):
    def run(*command):
        return cluster.kubectl("exec", f"--namespace={PROXY}", f"deployment/{PROXY}", "--", *command).stdout

    assert "webhook-proxy\0serve\0" in run("cat", "/proc/1/cmdline")
    assert run("sh", "-c", "id -u; grep -c '^[^ ]* / [^ ]* ro,' /proc/mounts").split() == ["65532", "1"]
    assert run("sh", "-c", "for each in cc gcc ld make git; do command -v $each; done; true") == ""
    installed = run("sh", "-c", "ls /opt/webhook-proxy/lib/*/site-packages").split()
    assert f"webhook_proxy-{__version__}.dist-info" in installed
    assert not {"pip", "setuptools", "wheel", "hatchling", "pytest"}.intersection(installed)
    exporter = "opentelemetry.exporter.otlp.proto.http.trace_exporter"
    assert run("python", "-c", f"import {exporter}, opentelemetry.sdk.trace; print('found')") == "found\n"


def test_the_tenants_guide_works_in_a_restricted_namespace(cluster, new_team):
    reader, first, trial = new_team.reader, "Start with a rule", "Try a webhook before you enforce it"
    reader.save_files(first)
    apply, write = reader.blocks(first, "sh")
    reader.type(apply)
    # An emulated replica's first review can outlast the API server's timeout, which refuses the write too.
    patiently(lambda: reader.blocks(first, "text")[0] in reader.type(write, check=False))
    assert new_team.api.get(new_team.path("services")).ok()["items"] == []

    write = reader.blocks(SERVER, "sh")[1]
    new_team.create_first_route()
    assert reader.blocks(SERVER, "text")[0] in reader.type(write, check=False)

    reader.type(*reader.blocks(trial, "sh"))
    new_team.wait_for("owners")
    assert reader.blocks(trial, "text")[0] in reader.type(write)
    assert "owner.team.example" in reader.type(*reader.blocks("Read status and Events", "sh"))

    reader.type(*reader.blocks("When your backend is down", "sh"))
    assert cluster.delete(*cluster.pods(new_team.namespace)) == 0


def test_the_first_route_with_a_match_condition_is_accepted_at_once(team):
    condition = {"name": "named", "expression": "object.metadata.name.matches('^matched-')"}
    hooks = [webhook("/", matchConditions=[condition])]
    team.api.post(team.routes, route(team.namespace, "matching", FIRST_BACKEND, mutating=hooks)).ok()
    team.wait_for("matching")
    assert "/matching: add an owner label" in team.create(config_map(unique("matched"))).message
    assert "/owners: add an owner label" in team.create().message
    team.kubectl("delete webhookroute matching")


def test_a_backend_restarts_behind_its_own_rules_on_pods_bindings_and_tokens(cluster, new_team):
    team = new_team
    team.create_first_route()
    hooks = [webhook("/", rule("pods pods/binding serviceaccounts/token"), failurePolicy="Fail")]
    team.api.post(team.routes, route(team.namespace, "pods", FIRST_BACKEND, validating=hooks)).ok()
    team.wait_for("pods")

    team.kubectl("scale deployment owners --replicas=0")
    patiently(lambda: not cluster.pods(team.namespace))
    team.wait_for("pods", "BackendHealthy", "False")
    assert f"route {team.namespace}/pods" in team.kubectl("create token default", check=False)

    team.kubectl("scale deployment owners --replicas=1")
    patiently(team.is_enforced)
    assert "add an owner label" in team.kubectl("create token default", check=False)


def test_a_namespaces_admin_installs_a_kopf_operator_that_watches_everything(cluster, new_team):
    team, reader = new_team, new_team.reader
    shutil.copy(OPERATOR / "install.yaml", reader.directory)
    rewrite, as_administrator, as_tenant = reader.blocks("With kubectl", "sh")
    rewrite = rewrite.replace("alice", f"admin-of-{team.namespace}")
    reader.type(rewrite.replace("--rewrite", f"--rewrite --sidecar {IMAGE}"))
    Reader("", reader.directory, cluster.admin_kubeconfig).type(as_administrator)
    identity(f"bakery.{team.namespace}.svc").write(reader.directory)
    team.kubectl("create secret generic bakery --from-file=tls.crt,tls.key,ca.crt")
    assert "Warning" not in reader.type(as_tenant)

    def bun(grams, query=""):
        head = {"apiVersion": "bakery.example/v1", "kind": "Bun", "metadata": {"name": "bun"}}
        return team.create(head | {"spec": {"grams": grams}}, query)

    patiently(lambda: "that is a loaf" in bun(900, "?dryRun=All").message)
    assert f"of route {team.namespace}/" in bun(900).message
    bun(80).ok()
    path = team.path("buns/bun", "bakery.example/v1")
    patiently(lambda: team.api.get(path).ok().get("status") == {"bake": {"minutes": 8}})
    assert "bakery" not in cluster.kubectl("get", "validatingwebhookconfigurations").stdout

    (pod,) = cluster.pods(team.namespace)
    statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
    assert [each["restartCount"] for each in statuses] == [0, 0]
    with cluster.holding(pod):
        team.kubectl("scale deployment bakery --replicas=0")
        assert cluster.end_of(pod) == 0


def test_a_tenants_pod_is_refused_from_its_first_call(cluster, team):
    address = cluster.api.get(f"{HOME}/services/{PROXY}").ok()["spec"]["clusterIP"]
    answers = team.run_python(CALLER, address, json.dumps(review(team.namespace)))
    assert [each[:3] for each in answers] == ["403"] * 10, answers
    assert all("the address of a tenant's Pod" in each for each in answers)
    assert team.is_enforced()


def test_a_pod_with_the_right_scrapes_every_replica(cluster, team, new_team):
    assert team.is_enforced()
    right = ["--clusterrole=webhook-proxy-metrics", f"--serviceaccount={new_team.namespace}:default"]
    cluster.kubectl("create", "clusterrolebinding", new_team.namespace, *right)
    ca = base64.b64decode(cluster.api.get(GUARD).ok()["webhooks"][0]["clientConfig"]["caBundle"]).decode()
    addresses = [pod["status"]["podIP"] for pod in replicas(cluster)]
    lines = new_team.run_python(SCRAPER, SERVER_NAME, ca, *addresses)
    assert [line for line in lines if line.startswith("status ")] == ["status 401", "status 200"] * 2
    assert any(f'namespace="{team.namespace}"' in line and 'outcome="denied"' in line for line in lines)


def test_a_backends_renewed_certificate_arrives_by_its_mount(cluster, team):
    def in_the_backend(command):
        return team.kubectl(f"exec deployment/owners -- sh -c '{command}'")

    old = secret_of(team)
    with team.writing():
        team.kubectl(f"delete secret {NAME}")
        renewed = identity_in(secret_of(team, other_than=old)).pair.certificate.decode()
        patiently(lambda: in_the_backend("cat /etc/webhook/tls.crt") == renewed)

    team.reader.type(team.reader.blocks("If a key has leaked", "sh")[1])
    patiently(lambda: "is not trusted" in team.create().message)
    # The container starts again in the same Pod, and so with the same mount. Its end may cut the command off.
    (pod,) = cluster.pods(team.namespace, "app=owners")
    restart = [pod["metadata"]["name"], "--", "sh", "-c", "kill 1"]
    cluster.kubectl("exec", f"--namespace={team.namespace}", *restart, check=False)
    patiently(team.is_enforced)


def test_sigterm_ends_a_replica_that_is_still_starting(cluster, admin):
    """A library that never finishes loading holds it there."""
    name, library = unique("slow"), "import time; print('importing', flush=True); time.sleep(3600)"
    cluster.api.post(f"{HOME}/configmaps", config_map(name, data={"pydantic.py": library})).ok()
    spec = pod_spec(cluster.api.get(f"/apis/apps/v1/namespaces/{PROXY}/deployments/{PROXY}").ok())
    spec["volumes"].append({"name": "slow", "configMap": {"name": name}})
    spec["containers"][0]["volumeMounts"].append({"name": "slow", "mountPath": "/slow"})
    spec["containers"][0]["env"] = [{"name": "PYTHONPATH", "value": "/slow"}]
    pod = cluster.api.post(f"{HOME}/pods", {"metadata": {"name": name}, "spec": spec}).ok()
    patiently(lambda: "importing" in cluster.log(pod))
    assert cluster.delete(pod) == 0


def test_a_rollout_under_writes_changes_no_verdict(cluster, admin, team):
    old = replicas(cluster)
    with team.writing(), cluster.holding(*old):
        admin.type(f"kubectl -n {PROXY} rollout restart deployment/{PROXY}")
        assert [cluster.end_of(pod) for pod in old] == [0, 0]
    wait_for_rollout(cluster, admin)
    assert [container_status(pod)["restartCount"] for pod in replicas(cluster)] == [0, 0]


def test_the_proxys_renewed_certificate_arrives_by_its_mount_also_for_an_assigned_user(cluster, admin, team):
    def store(serving):
        data = {"tls.crt": serving.pair.certificate, "tls.key": serving.pair.key, "ca.crt": serving.ca}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own", "namespace": PROXY}}
        cluster.apply(secret | {"stringData": {key: value.decode() for key, value in data.items()}})
        return pki.expiry(serving.pair.certificate).timestamp()

    def expiry_at(pod):
        samples = samples_in(cluster.api.get(f"{HOME}/pods/{pod['metadata']['name']}:8080/proxy/metrics"))
        return next(each.value for each in samples if "certificate_expiry" in each.name)

    with team.writing():
        store(identity(SERVER_NAME))
        values = (
            f"--reuse-values --set certificates.source=Secret,certificates.secretName=own,{ASSIGNED_USER}"
        )
        admin.type(f"helm upgrade {PROXY} deploy/chart -n {PROXY} {values}")
        wait_for_rollout(cluster, admin)
        pods, renewed = replicas(cluster), store(identity(SERVER_NAME))
        patiently(lambda: [expiry_at(pod) for pod in pods] == [renewed] * 2)
    assert [container_status(pod)["restartCount"] for pod in replicas(cluster)] == [0, 0]


def test_an_uninstall_frees_the_writes_and_can_remove_everything(cluster, admin, team):
    uninstall, remove_the_rest = admin.blocks("Uninstall", "sh")
    assert team.is_enforced()
    admin.type(uninstall)
    patiently(lambda: not replicas(cluster))
    assert team.verdicts() == ("admitted", "admitted")
    team.api.get(f"{team.routes}/owners").ok()

    admin.type(remove_the_rest)
    for path in (GUARD, VALIDATING, MUTATING, HOME, f"{team.routes}/owners", team.path(f"secrets/{NAME}")):
        assert cluster.api.get(path).status == 404, path
