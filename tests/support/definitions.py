"""CustomResourceDefinitions for tests."""

from tests.support.waiting import eventually

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def version(name, spec=ANYTHING):
    """v1 is the one stored."""
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return {"name": name, "served": True, "storage": name == "v1", "schema": schema}


def define_orders(api, group, *versions, **spec):
    """Create orders.<group>, and wait until discovery lists it. Returns its URL path."""
    names = {"plural": "orders", "kind": "Order"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions, **spec}
    api.post(CRDS, {"metadata": {"name": f"orders.{group}"}, "spec": spec}).ok()
    eventually(lambda: api.get(f"/apis/{group}/{versions[-1]['name']}").status == 200)
    return f"{CRDS}/orders.{group}"


def order(api_version, name, **spec):
    return {"apiVersion": api_version, "kind": "Order", "metadata": {"name": name}, "spec": spec}
