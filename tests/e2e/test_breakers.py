"""What a tenant and an administrator see of a breaker."""

from concurrent.futures import ThreadPoolExecutor

from proxy.backend.breaker import TIMEOUTS_TO_OPEN
from tests.support.installation import conditions_of, wait_for_reason
from tests.support.manifests import webhook

HUNG = webhook("/hang", timeoutSeconds=1)


def open_the_breaker(tenant):
    tenant.route(validating=[HUNG])
    with ThreadPoolExecutor(TIMEOUTS_TO_OPEN) as pool:
        assert {each.status for each in pool.map(tenant.create, [None] * TIMEOUTS_TO_OPEN)} == {500}
    return wait_for_reason(tenant, "BackendHealthy", "BreakerOpen")


def test_status_and_metrics_show_an_open_breaker_until_the_backend_recovers(tenant, proxy):
    def is_open():
        return proxy.metric("backend_breaker_open", namespace=tenant.namespace, webhook=HUNG["name"])

    found = open_the_breaker(tenant)
    assert (found["BackendHealthy"]["status"], found["Ready"]["status"], is_open()) == ("False", "True", 1)
    assert HUNG["name"] in found["BackendHealthy"]["message"]

    rewritten = tenant.route(validating=[HUNG | {"timeoutSeconds": 10}])  # The leader writes the status anew.
    assert conditions_of(rewritten)["BackendHealthy"] == found["BackendHealthy"] | {"observedGeneration": 2}

    tenant.backend.released.set()
    assert (tenant.create().status, is_open()) == (201, 0)
    assert wait_for_reason(tenant, "BackendHealthy", "BackendHealthy")["BackendHealthy"]["status"] == "True"
