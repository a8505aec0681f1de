"""The objects that tests create most, as dicts."""

import uuid

# Above 1023, so that a backend can bind it without privileges.
BACKEND_PORT = 8443


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def rule(resources="configmaps", operations="CREATE", groups="", versions="v1"):
    """Each argument is a list, or one string of words with spaces between them."""
    fields = {"apiGroups": groups, "apiVersions": versions, "resources": resources, "operations": operations}
    return {key: value.split(" ") if isinstance(value, str) else value for key, value in fields.items()}


def webhook(path, *rules, **fields):
    """A route's webhook, named after its path. With no rules it gets the creation of ConfigMaps."""
    name = f"{path.strip('/').replace('/', '.') or 'root'}.example.com"
    return {"name": name, "path": path, "rules": list(rules) or [rule()], **fields}


def route(namespace, name, backend, **lists):
    return {
        "apiVersion": "webhookproxy.dev/v1alpha1",
        "kind": "WebhookRoute",
        "metadata": {"name": name, "namespace": namespace},
        "spec": lists if backend is None else {"backend": backend, **lists},
    }


def policy(name, selecting=None, **spec):
    """`selecting` is the labels of its namespaces."""
    selector = {"namespaceSelector": {"matchLabels": selecting}} if selecting else {}
    return {
        "apiVersion": "webhookproxy.dev/v1alpha1",
        "kind": "WebhookRoutePolicy",
        "metadata": {"name": name},
        "spec": {**selector, **spec},
    }


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}


def service(namespace, name="backend", port=BACKEND_PORT, **spec):
    """For route files, also pass clusterIP."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"app": name}, "ports": [{"port": port}], **spec},
    }


def config_map(name=None, labels=None, **fields):
    metadata = {"name": name or unique("map"), **({"labels": labels} if labels else {})}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **fields}


def pod(name=None, labels=None):
    metadata = {"name": name or unique("pod"), **({"labels": labels} if labels else {})}
    spec = {"containers": [{"name": "main", "image": "example.com/main:1"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
