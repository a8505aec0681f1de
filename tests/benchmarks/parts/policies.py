"""Processor time per review with 100 policies over 1,000 namespaces, beside the same process with none."""

import json
from statistics import median

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import numbered
from tests.benchmarks.load import alternating, saturate
from tests.benchmarks.results import Row, expect, progress
from tests.benchmarks.tenants import ON_PODS, labelled, local_tenants, policies
from tests.benchmarks.usage import cpu_seconds
from tests.support import manifests
from tests.support.proxy import Proxy
from tests.support.site import LOADED

POLICIES, NAMESPACES, ROUNDS, REVIEWS = 100, 1000, 21, 3000


def run(directory):
    (tenant,) = tenants = local_tenants(numbered(1)[0])
    service = manifests.service(tenant.namespace, port=tenant.port, clusterIP=tenant.address)
    base = [service, tenant.route(validating=[ON_PODS]), *labelled(numbered(NAMESPACES))]
    sides = {"with": [*base, *policies(POLICIES)], "without": base}
    routes, draft, review = directory / "routes.json", directory / "draft", directory / "review.json"
    routes.write_text(json.dumps({"kind": "List", "items": base}))
    review.write_bytes(pods.review(tenant.namespace))
    progress(f"{ROUNDS} rounds of {REVIEWS:,} reviews")
    samples = {side: [] for side in sides}
    with Backend(directory, tenants) as backend, Proxy.on_files(directory, routes) as proxy:
        client, loaded = proxy.client(), "without"
        for side in alternating(sides, 1 + ROUNDS):
            if side != loaded:
                loads, loaded = len(proxy.logs(LOADED)), side
                draft.write_text(json.dumps({"kind": "List", "items": sides[side]}))
                draft.replace(routes)
                proxy.wait_until(lambda loads=loads: len(proxy.logs(LOADED)) > loads)
            answered, before = backend.answered, cpu_seconds(proxy)
            saturate(client, review, REVIEWS)
            samples[side].append(1e6 * (cpu_seconds(proxy) - before) / REVIEWS)
            expect("calls to the backend", backend.answered - answered, REVIEWS)
    figures = (median(each[1:]) for each in samples.values())
    yield Row("CPU per review, 100 policies over 1,000 namespaces", "µs", *figures, "no policy", at_most=1.03)
