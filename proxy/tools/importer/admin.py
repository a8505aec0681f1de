"""What a holder of the built-in `admin` role may do. A test compares this with the real role."""

from proxy.model import names
from proxy.model.discovery import qualified
from proxy.routing.builtin import BUILT_IN_GROUPS
from proxy.validation.rights import Right

READ = ("get", "list", "watch")
WRITE = ("create", "update", "patch", "delete", "deletecollection")

_WRITABLE = """
    configmaps events persistentvolumeclaims pods pods/attach pods/exec pods/portforward pods/proxy
    replicationcontrollers replicationcontrollers/scale secrets serviceaccounts services services/proxy
    daemonsets.apps deployments.apps deployments.apps/scale replicasets.apps replicasets.apps/scale
    statefulsets.apps statefulsets.apps/scale horizontalpodautoscalers.autoscaling cronjobs.batch jobs.batch
    leases.coordination.k8s.io ingresses.networking.k8s.io networkpolicies.networking.k8s.io
    poddisruptionbudgets.policy roles.rbac.authorization.k8s.io rolebindings.rbac.authorization.k8s.io
    webhookroutes.webhookproxy.dev
"""
_READABLE = """
    endpoints limitranges namespaces persistentvolumeclaims/status pods/log pods/status
    replicationcontrollers/status resourcequotas resourcequotas/status services/status
    controllerrevisions.apps daemonsets.apps/status deployments.apps/status replicasets.apps/status
    statefulsets.apps/status horizontalpodautoscalers.autoscaling/status cronjobs.batch/status
    jobs.batch/status endpointslices.discovery.k8s.io ingresses.networking.k8s.io/status
    poddisruptionbudgets.policy/status
"""
_HELD = frozenset(
    [(target, verb) for target in _WRITABLE.split() for verb in READ + WRITE]
    + [(target, verb) for target in _READABLE.split() for verb in READ]
    + [("pods/eviction", "create"), ("serviceaccounts/token", "create"), ("serviceaccounts", "impersonate")]
)


def admin_may(verb: str, group: str, resource: str) -> bool:
    """Whether every cluster with the proxy gives it this right. `resource` may be such as `pods/log`."""
    return (qualified(group, resource), verb) in _HELD


def admin_holds(right: Right) -> bool:
    """Like `admin_may`, but it assumes that operators add their resources, without subresources, to it."""
    if right.group not in BUILT_IN_GROUPS:
        return not right.subresource
    return (right.target, right.verb) in _HELD


def is_custom(group: str) -> bool:
    """Whether an operator could define this group. A CRD's group has a dot."""
    return "." in group and group not in BUILT_IN_GROUPS and group != names.GROUP
