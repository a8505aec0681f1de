"""A Pod as a Deployment makes it, and its review as the API server sends it."""

import json

UID = "5b0c6e1e-7c1d-4b52-9a43-0f6c1d2e8a77"
FORBIDDEN = "forbidden"  # The backend denies a Pod of this name.
OTHER_LABELS = {"example.com/checked": "true"}  # No Pod has them, unless it is given them.

_USER = "system:serviceaccount:kube-system:replicaset-controller"


def pod(name, variables=8):
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    container = {
        "name": "orders",
        "image": "example.com/shop/orders:2.14.1",
        "args": ["--listen=:8080", "--config=/etc/orders/config.yaml"],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [_variable(number) for number in range(variables)],
        "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "250m", "memory": "256Mi"}},
        "volumeMounts": [{"name": "config", "readOnly": True, "mountPath": "/etc/orders"}],
        "readinessProbe": probe,
        "securityContext": {"capabilities": {"drop": ["ALL"]}, "allowPrivilegeEscalation": False},
    }
    return {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "orders", "pod-template-hash": "7d9c5b6f4"},
            "annotations": {"example.com/logs": '[{"source":"orders","format":"json"}]'},
        },
        "spec": {
            "volumes": [{"name": "config", "configMap": {"name": "orders", "defaultMode": 420}}],
            "containers": [container],
            "restartPolicy": "Always",
            "terminationGracePeriodSeconds": 30,
            "securityContext": {"runAsNonRoot": True},
        },
    }


def review(namespace, operation="CREATE", variables=8, name="orders-7d9c5b6f4-x2k8p", user=_USER):
    """About 4 KB with the defaults."""
    stored = pod(name, variables)
    owned = {"f:metadata": _managed(stored["metadata"]), "f:spec": _managed(stored["spec"])}
    manager = {"manager": "kube-controller-manager", "operation": "Update", "apiVersion": "v1"}
    stored["metadata"] |= {
        "namespace": namespace,
        "uid": UID,
        "managedFields": [{**manager, "fieldsType": "FieldsV1", "fieldsV1": owned}],
    }
    kind = {"group": "", "version": "v1", "kind": "Pod"}
    resource = {"group": "", "version": "v1", "resource": "pods"}
    request = {
        "uid": UID,
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": name,
        "namespace": namespace,
        "operation": operation,
        "userInfo": {"username": user, "groups": ["system:serviceaccounts", "system:authenticated"]},
        "object": stored,
        "oldObject": None if operation == "CREATE" else stored,
        "dryRun": False,
        "options": {"kind": f"{operation.title()}Options", "apiVersion": "meta.k8s.io/v1"},
    }
    document = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
    return json.dumps(document, separators=(",", ":")).encode()


def large_review(namespace):
    """About 1 MB: an update of a Pod with thousands of variables, so structure and not one long string."""
    return review(namespace, "UPDATE", variables=2800)


def large_text_review(namespace):
    """About 1 MB of text in a few long strings, as ConfigMaps and Secrets of that size have."""
    document = json.loads(review(namespace))
    lines = (f'setting_{number} = "https://shard-{number}.example.com/v2"\n' for number in range(1800))
    document["request"]["object"]["data"] = dict.fromkeys(map(str, range(10)), "".join(lines))
    return json.dumps(document, separators=(",", ":")).encode()


def _variable(number):
    name = f"ORDERS_SETTING_{number}"
    if number % 3:
        return {"name": name, "value": f"https://shard-{number}.orders.example.com:8443/v2"}
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": "orders", "key": f"setting-{number}"}}}


def _managed(value):
    """The value's fields, as managedFields lists them."""
    if isinstance(value, dict):
        return {f"f:{key}": _managed(each) for key, each in value.items()}
    if isinstance(value, list) and isinstance(value[0], dict):
        return {f'k:{{"name":"{each["name"]}"}}': {".": {}, **_managed(each)} for each in value}
    return {}
