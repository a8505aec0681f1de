"""Looking at what the proxy keeps in a cluster."""

from tests.support.waiting import eventually

VALIDATING = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/0-webhook-proxy"
MUTATING = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/0-webhook-proxy"
GUARD = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/webhook-proxy-guard"
SECRETS = "/api/v1/namespaces/webhook-proxy/secrets"
SECRET = f"{SECRETS}/webhook-proxy-tls"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/webhook-proxy/leases/webhook-proxy"


def entries_for(tenant, configuration=VALIDATING):
    """The entries that select the tenant's namespace."""
    return [
        entry
        for entry in tenant.api.get(configuration).ok().get("webhooks", [])
        if tenant.namespace in entry["namespaceSelector"]["matchExpressions"][0]["values"]
    ]


def conditions_of(route):
    return {each["type"]: each for each in route.get("status", {}).get("conditions", [])}


def wait_for_reason(tenant, condition, reason, name="route"):
    """Returns all conditions, by type, once this one gives this reason."""

    def reached():
        found = conditions_of(tenant.api.get(f"{tenant.routes}/{name}").ok())
        assert found.get(condition, {}).get("reason") == reason, found
        return found

    return eventually(reached, interval=0.1)


def leader_of(replicas):
    def the_only_one():
        leaders = [each for each in replicas if each.running and each.metric("leader")]
        assert len(leaders) == 1, leaders
        return leaders[0]

    return eventually(the_only_one)
