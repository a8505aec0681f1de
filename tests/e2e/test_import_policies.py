"""What works without a cluster, against the API server: an imported policy, and the defaults of `check`."""

from proxy.manifests.defaults import as_admitted
from tests.support import commands
from tests.support.commands import admission_policy, binding
from tests.support.manifests import config_map, pod, rule, service
from tests.support.waiting import eventually

NATIVE = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


def stream_for(namespace):
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    policy = admission_policy(
        namespace,
        paramKind={"apiVersion": "v1", "kind": "ConfigMap"},
        matchConstraints={
            "namespaceSelector": here,
            "objectSelector": {"matchExpressions": [{"key": "free", "operator": "DoesNotExist"}]},
            "resourceRules": [rule("configmaps services", "CREATE UPDATE")],
            "excludeResourceRules": [rule("*", "*", "*", "*") | {"resourceNames": ["excluded"]}],
        },
        matchConditions=[{"name": "sized", "expression": "has(object.data) && 'size' in object.data"}],
        variables=[{"name": "size", "expression": "int(object.data.size)"}],
        validations=[
            {
                "expression": "variables.size <= int(params.data.most)",
                "messageExpression": "'over ' + params.data.most",
                "reason": "Forbidden",
            }
        ],
    )
    tiers = {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["gold"]}]}
    enforced = binding(
        namespace,
        paramRef={"selector": {"matchLabels": {"limit": "hard"}}, "parameterNotFoundAction": "Deny"},
        matchResources={"objectSelector": tiers, "resourceRules": [rule("*", "CREATE", "*", "*")]},
    )
    warned = binding(
        namespace,
        f"{namespace}-soft",
        validationActions=["Warn", "Audit"],
        paramRef={"name": "soft", "parameterNotFoundAction": "Allow"},
        matchResources={"resourceRules": [rule() | {"resourceNames": ["watched"]}]},
    )
    params = [
        config_map("hard", {"limit": "hard"}, data={"most": "5"}),
        config_map("soft", data={"most": "2"}),
    ]
    return policy, enforced, warned, params


def test_an_imported_policy_judges_as_the_native_one(tenant, new_tenant, native_params):
    native = new_tenant()
    policy, *bindings, params = stream_for(native.namespace)
    for each in params:
        native.create(each).ok()
    native.api.post(f"{NATIVE}ies", policy).ok()
    for each in bindings:
        native.api.post(f"{NATIVE}ybindings", each).ok()

    *stream, params = stream_for(tenant.namespace)
    (route,) = commands.run("import", "-n", tenant.namespace, stdin=[*stream, *params]).routes
    tenant.api.post(tenant.routes, route).ok()
    tenant.wait_for(route["metadata"]["name"])

    def verdicts(where):
        writes = [
            config_map(name, labels, data=data)
            for name in ("plain", "excluded", "watched")
            for labels in (None, {"free": "yes"}, {"tier": "gold"}, {"tier": "iron"})
            for data in ({}, {"size": "1"}, {"size": "3"}, {"size": "9"})
        ]
        answers = [where.create(each, "?dryRun=All") for each in writes]
        return [
            (each.status, each.message.rpartition(": ")[2])
            if each.status != 201
            else (201, *(warning.rpartition(": ")[2] for warning in each.warnings))
            for each in answers
        ]

    try:
        imported = verdicts(tenant)
        assert set(imported) == {(201,), (201, "over 2"), (403, "over 5")}

        def agrees():  # The API server takes a moment to load a policy and its params.
            assert verdicts(native) == imported
            return True

        eventually(agrees, interval=0.5)
    finally:
        for each in bindings:
            native.api.delete(f"{NATIVE}ybindings/{each['metadata']['name']}")
        native.api.delete(f"{NATIVE}ies/{native.namespace}")


def written_objects():
    container = {
        "name": "main",
        "image": "registry.example:5000/main",
        "args": [],
        "ports": [{"containerPort": 80}],
        "resources": {"limits": {"cpu": 1}},
        "readinessProbe": {"httpGet": {"port": 80}},
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    }
    spec = {
        "hostNetwork": False,
        "nodeSelector": None,
        "containers": [container],
        "initContainers": [{"name": "first", "image": "first:1"}],
        "volumes": [{"name": "a", "secret": {"secretName": "a"}}, {"name": "b", "hostPath": {"path": "/b"}}],
    }
    selected = {
        "selector": {"matchLabels": {"a": "b"}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": spec},
    }
    job = {"template": {"spec": spec | {"restartPolicy": "Never"}}}
    yield pod() | {
        "spec": spec | {"serviceAccountName": "own"}
    }  # Its default is a plugin's, which is off here.
    yield service("", "open") | {"metadata": {"name": "open"}}
    yield config_map(stringData={"a": "b"}) | {"kind": "Secret"}
    for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"):
        yield config_map(spec=selected) | {"apiVersion": "apps/v1", "kind": kind}
    for kind, own in {"Job": job, "CronJob": {"schedule": "* * * * *", "jobTemplate": {"spec": job}}}.items():
        yield config_map(spec=own) | {"apiVersion": "batch/v1", "kind": kind}


def differences(ours, theirs, path=""):
    """Where `ours` has what the API server has not. Within a container, also the reverse."""
    if isinstance(ours, list) and isinstance(theirs, list):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return [] if ours == theirs else [path]
    keys = ours | theirs if "ontainers" in path else ours
    return [
        each for key in keys for each in differences(ours.get(key, ...), theirs.get(key), f"{path}.{key}")
    ]


def test_the_defaults_of_check_are_the_api_servers(tenant):
    for written in written_objects():
        stored = tenant.create(written, "?dryRun=All").ok()
        assert differences(as_admitted(written, []), stored) == [], written["kind"]
