"""Most tests share one cluster and one proxy, and keep to namespaces of their own."""

from contextlib import ExitStack

import pytest

from tests.support.commands import admission_policy, binding
from tests.support.control_plane import ControlPlane
from tests.support.manifests import rule
from tests.support.proxy import Proxy
from tests.support.tenant import Tenant


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The shared control plane, with the shipped manifests applied. Do not stop or reconfigure it."""
    controllers = ["clusterrole-aggregation", "namespace"]
    with ControlPlane(tmp_path_factory.mktemp("cluster"), controllers=controllers, audit=True) as plane:
        plane.install()
        yield plane


@pytest.fixture(scope="session")
def native_params(cluster):
    """Lets the shared cluster's ValidatingAdmissionPolicies take ConfigMaps as params, in any order of tests.

    Once no binding needs that kind, the API server stops watching it for good (kubernetes/kubernetes#130887).
    So this binding, which matches nothing, is never deleted.
    """
    policy = admission_policy(
        "keeps-params",
        paramKind={"apiVersion": "v1", "kind": "ConfigMap"},
        matchConstraints={"resourceRules": [rule("nothings")]},
    )
    cluster.apply(policy, binding("keeps-params"))


@pytest.fixture(scope="session")
def shared_proxy(cluster):
    with Proxy.on_cluster(cluster) as replica:
        yield replica


@pytest.fixture
def proxy(shared_proxy):
    """The shared cluster's only replica. A traceback in its log fails the test that caused it."""
    yield shared_proxy
    shared_proxy.assert_no_traceback()


@pytest.fixture
def new_tenant(cluster, proxy):
    """Makes tenants on the shared cluster."""
    with ExitStack() as stack:
        yield lambda namespace=None: stack.enter_context(Tenant(cluster, namespace))


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture(scope="module")
def new_control_plane(tmp_path_factory):
    """Makes empty control planes that last until the module ends. Takes ControlPlane's options."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(ControlPlane(tmp_path_factory.mktemp("plane"), **options))


@pytest.fixture(scope="module")
def plane(new_control_plane):
    """A control plane for one module, with the shipped manifests applied and no proxy running."""
    plane = new_control_plane()
    plane.install()
    return plane
