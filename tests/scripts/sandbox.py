"""`make sandbox`: a real control plane with the proxy and the demo's two tenants, until Ctrl-C."""

import shlex
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from proxy.tools.demo.tenants import TENANTS
from tests.support.control_plane import ControlPlane
from tests.support.issued import ISSUED, restart_with, secret_of
from tests.support.manifests import rule
from tests.support.proxy import COMMAND, Proxy
from tests.support.tenant import Tenant
from tests.support.tools import tool
from tests.support.waiting import eventually

TO_TRY = {
    "kubectl get webhookroutes --all-namespaces": "both are Ready",
    "kubectl -n team-a run web --image=nginx:latest": "denied by team-a's webhook",
    "kubectl -n team-a run web --image=nginx:1.27": "allowed",
    "kubectl -n team-b run web --image=nginx:latest": "patched by team-b's webhook",
    "kubectl -n team-b get pod web --show-labels": "shows the patch",
    "kubectl -n default run web --image=nginx:latest": "no route, so the proxy is not asked",
}
AS_A_TENANT = {
    "kubectl get webhookroute pods -o yaml": "a route to edit, or to copy",
    "kubectl get secret webhook-proxy-backend": "the certificate that the proxy issued",
    "kubectl run api --image=nginx:latest": "denied",
    "kubectl get webhookroutes -n team-b": "forbidden",
    "kubectl get validatingwebhookconfigurations": "forbidden",
}
_CONTROLLERS = ["clusterrole-aggregation", "namespace", "garbagecollector"]


def start(stack):
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-proxy-")))
    plane = stack.enter_context(ControlPlane(directory, controllers=_CONTROLLERS))
    plane.install()
    proxy = stack.enter_context(Proxy.on_cluster(plane))
    tenants = [stack.enter_context(Tenant(plane, example.namespace)) for example in TENANTS]
    for example, tenant in zip(TENANTS, tenants, strict=True):
        tenant.backend.behaviours["/"] = lambda call, judge=example.judge: judge(call.object)
        hooks = {example.type: [{"name": example.webhook, "rules": [rule("pods")]}]}
        tenant.route("pods", backend=ISSUED, **hooks)
        restart_with(tenant.backend, secret_of(tenant))
    kubeconfig = tenant_kubeconfig(tenants[0])
    stack.callback(plane.stop_api_server)  # First, so that nothing waits for one that Ctrl-C is ending.
    return plane, proxy, kubeconfig


def tenant_kubeconfig(tenant):
    """With a token of its own, whose only right is the built-in `admin` role in the tenant's namespace."""
    plane, namespace = tenant.plane, tenant.namespace
    plane.kubectl("-n", namespace, "create", "serviceaccount", "tenant")
    binding = ["tenant", "--clusterrole=admin", f"--serviceaccount={namespace}:tenant"]
    plane.kubectl("-n", namespace, "create", "rolebinding", *binding)
    token = plane.token(namespace, "tenant")
    client = plane.client(token=token)
    for path in (tenant.routes, tenant.path("secrets"), tenant.path("pods")):  # Once roles are aggregated.
        eventually(lambda path=path: client.get(path).status == 200)
    path = plane.kubeconfig(token=token).rename(plane.directory / f"{namespace}.kubeconfig")
    plane.kubectl("config", "set-context", "--current", f"--namespace={namespace}", kubeconfig=path)
    return path


def instructions(plane, proxy, kubeconfig):
    width = max(map(len, TO_TRY | AS_A_TENANT))
    programs = f"{Path(tool('kubectl')).parent}:{COMMAND.parent}"
    return "\n".join(
        [
            "The sandbox is up. It has no nodes, so Pods stay Pending. In another terminal:\n",
            f"  export KUBECONFIG={shlex.quote(str(plane.admin_kubeconfig))}",
            f'  export PATH={shlex.quote(programs)}:"$PATH"',
            *(f"  {command:{width}}  # {remark}" for command, remark in TO_TRY.items()),
            "\nAs a tenant, who has only the admin role in team-a:\n",
            f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}",
            *(f"  {command:{width}}  # {remark}" for command, remark in AS_A_TENANT.items()),
            "\nNext, follow docs/start/first-route.md as that tenant. It also runs a backend of your own.",
            f"\nMetrics that name no tenant: http://{proxy.host}:{proxy.metrics_port}/metrics",
            f"The proxy's log: {proxy.log_path}",
            "Ctrl-C stops it and removes everything.",
        ]
    )


def main():
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        print("Starting etcd, kube-apiserver and the proxy.", flush=True)
        print(instructions(*start(stack)), flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
