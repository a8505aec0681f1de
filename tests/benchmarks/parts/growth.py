"""Time and memory at ten times the usual size, in one dimension at a time."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, numbered
from tests.benchmarks.load import ask
from tests.benchmarks.results import Row, expect, progress
from tests.benchmarks.rules import RULES, as_webhook
from tests.benchmarks.tenants import ON_PODS, labelled, local_tenants, policies, proxy_on_files
from tests.benchmarks.usage import cpu_seconds, forget_peak, megabytes, wait_until_idle, with_children
from tests.support import manifests

REVIEWS = 300
# The object's size is in variables, and the rules are `validations`.
IN_FILES = {"routes": 500, "namespaces": 500, "policies": 20, "object size": 200, "rules": len(RULES)}
IN_A_CLUSTER = {"callers": 5, "scrapes": 10}  # A scrape is of one namespace.
REPEATS = 20  # Of each caller's review, and of each scrape.
# Memory grows in the allocator's arenas, so less than one of them cannot be measured.
_LEAST_MEGABYTES = 1


def run(directory):
    (tenant,) = tenants = local_tenants(numbered(1)[0])
    with Backend(directory, tenants):
        yield from _ten_times(directory / "files", IN_FILES, partial(_cost_in_files, tenant))
    with _cluster(directory / "cluster") as cluster:
        yield from _ten_times(directory / "proxies", IN_A_CLUSTER, partial(_cost_in_a_cluster, cluster))


def _ten_times(directory, usual, cost):
    sizes = {"usual": usual, **{name: usual | {name: 10 * size} for name, size in usual.items()}}
    progress(", ".join(sizes))
    figures = {name: cost(directory / name, *each.values()) for name, each in sizes.items()}
    base = figures.pop("usual")
    for name, (seconds, memory) in figures.items():
        yield Row(f"Ten times the {name}: CPU", "s", seconds, base[0], "the usual size", at_most=10)
        yield Row(f"Ten times the {name}: peak memory", "MB", memory, base[1], "the usual size", at_most=10)


def _added_by(work, proxy):
    """The seconds and megabytes that the work adds to the proxy and its workers."""

    def used():
        family = with_children(proxy)
        return sum(map(cpu_seconds, family)), sum(megabytes(each, "VmHWM") for each in family)

    # Starting the workers would hide the rest.
    proxy.wait_until(lambda: len(with_children(proxy)) > 1)
    wait_until_idle(*with_children(proxy))
    forget_peak(proxy)
    before = used()
    work()
    after = used()
    return after[0] - before[0], max(after[1] - before[1], _LEAST_MEGABYTES)


def _cost_in_files(tenant, directory, routes, namespaces, policy_count, variables, rule_count):
    """Loading, and some reviews."""
    names, plain = numbered(namespaces), tenant.route(validating=[ON_PODS])
    copies = [
        plain | {"metadata": {"name": f"r{n}", "namespace": names[1 + n % (namespaces - 1)]}}
        for n in range(routes - 1)
    ]
    # No two alike, so that none is answered by another's result.
    rules = [
        rule._replace(cel=f"object.metadata.name == 'exempt-{n}' || ({rule.cel})")
        for n, rule in enumerate(RULES * (rule_count // len(RULES)))
    ]
    route = tenant.route(validating=[ON_PODS, as_webhook(rules)])
    objects = [route, *copies, *labelled(names), *policies(policy_count)]
    review = pods.review(tenant.namespace, variables=variables)

    def work():
        draft = directory / "draft"
        draft.write_text("\n---\n".join([(directory / "routes.yaml").read_text(), *map(json.dumps, objects)]))
        draft.replace(directory / "routes.yaml")
        proxy.wait_until(lambda: len(proxy.logs("routes loaded")) == 2)
        client = proxy.client()
        for _ in range(REVIEWS):
            ask(client, review)
        denial = client.post("/validate", review.replace(b'"runAsNonRoot":true', b'"runAsNonRoot":false'))
        assert "runAsNonRoot is required" in denial.text, denial.text

    directory.mkdir(parents=True)
    needs_workers = manifests.route("other", "route", None, validating=[as_webhook(RULES[:1])])
    with proxy_on_files(directory, [tenant], [needs_workers]) as proxy:
        return _added_by(work, proxy)


@contextmanager
def _cluster(directory):
    """With a route for each tenant that scrapes. Each caller is a Pod in kube-system, as a tunnel is."""
    with Cluster(directory) as cluster:
        names, hook = numbered(10 * IN_A_CLUSTER["scrapes"]), as_webhook(RULES[:1])
        cluster.add_tenants(names)
        cluster.restore_routes([manifests.route(each, "r", None, validating=[hook]) for each in names])
        for number in range(10 * IN_A_CLUSTER["callers"]):
            path, address = "/api/v1/namespaces/kube-system/pods", _address(number)
            cluster.api.post(path, manifests.pod(f"tunnel-{number}")).ok()
            status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
            cluster.api.patch(f"{path}/tunnel-{number}/status", {"status": status}).ok()
        yield cluster


def _address(number):
    return f"127.78.0.{1 + number}"


def _cost_in_a_cluster(cluster, _directory, callers, scrapes):
    """Each caller and each scraper has its own address and connection, and is new to the proxy."""
    names = numbered(10 * IN_A_CLUSTER["scrapes"])
    token = {"Authorization": f"Bearer {cluster.admin_token}", "Accept-Encoding": "identity"}

    def call(client):
        for _ in range(REPEATS):
            ask(client, pods.review(names[0]))

    def scrape(client, name):
        for _ in range(REPEATS):
            answer = client.request("GET", f"/metrics?namespace={name}", headers=token)
            expect(f"series of {name} in {answer.text[:200]}", f'namespace="{name}"' in answer.text, True)

    def work():
        calling = [cluster.proxy_client(proxy, source=_address(n)) for n in range(callers)]
        port = proxy.secure_metrics_port
        scraping = [cluster.proxy_client(proxy, port, source=_address(n)) for n in range(scrapes)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(call, calling))
            list(pool.map(scrape, scraping, names))

    with cluster.proxy() as proxy:
        return _added_by(work, proxy)
