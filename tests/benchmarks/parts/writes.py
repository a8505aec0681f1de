"""Writes through one API server: a backend behind the proxy, and the same one registered natively."""

import base64
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, take_turns
from tests.benchmarks.nginx import nginx
from tests.benchmarks.results import Row, expect, p99, pooled, progress, typical
from tests.benchmarks.tenants import ON_PODS, PODS
from tests.benchmarks.usage import allowed
from tests.support.manifests import config_map, policy, webhook
from tests.support.waiting import eventually

ROUNDS = 5
LABELS = ("first", "second", "third")
CONDITIONS = (
    "object.spec.containers.all(c, c.image.startsWith('example.com/'))",
    "!request.userInfo.username.startsWith('system:node:')",
    "!has(object.metadata.annotations) || !('example.com/skip' in object.metadata.annotations)",
    "object.spec.containers.exists(c, has(c.env) && c.env.exists(e, has(e.valueFrom)))",
    "object.spec.restartPolicy != 'Never'",
)


class Write(NamedTuple):
    measure: str
    type: str
    hooks: list
    manifest: object  # Makes the object, from its name.
    at_most: float | None
    labels: tuple = ()  # Those that the webhooks must add.
    is_selected: bool = True
    count: int = 200  # In a round.
    is_headline: bool = False


def _conditional(number, expression, *rules):
    return webhook(f"/validate/{number}", *rules, matchConditions=[{"name": "c", "expression": expression}])


def _large_config_map(name):
    line = 'setting = "https://shard.example.com/v2"\n'
    return config_map(name, {"app": "orders"}, data={f"file-{n}": (line * 125)[:5000] for n in range(100)})


_LARGE_POD = partial(pods.pod, variables=75)
_CONDITIONAL = [_conditional(number, each, PODS) for number, each in enumerate(CONDITIONS)]
_ELSEWHERE = ON_PODS | {"objectSelector": {"matchLabels": pods.OTHER_LABELS}}
WRITES = [
    Write("Pod create, one validating webhook", "validating", [ON_PODS], pods.pod, 1.12, is_headline=True),
    Write(
        "Pod create, three mutators",
        "mutating",
        [webhook(f"/label/{label}", PODS) for label in LABELS],
        pods.pod,
        None,
        LABELS,
    ),
    Write("Pod of 75 variables, one match condition", "validating", _CONDITIONAL[:1], _LARGE_POD, 1.15),
    Write(
        "Pod of 75 variables, five webhooks with a condition each",
        "validating",
        _CONDITIONAL,
        _LARGE_POD,
        1.2,
        is_headline=True,
    ),
    Write(
        "Pod of 75 variables, not selected", "validating", [_ELSEWHERE], _LARGE_POD, 1.05, is_selected=False
    ),
    Write(
        "ConfigMap of 500 KB, mutated",
        "mutating",
        [webhook("/label/first")],
        _large_config_map,
        1.1,
        LABELS[:1],
        count=40,
        is_headline=True,
    ),
    Write(
        "ConfigMap of 500 KB, one match condition",
        "validating",
        [_conditional(0, "'file-7' in object.data && object.metadata.labels.app == 'orders'")],
        _large_config_map,
        1.1,
        count=40,
    ),
]


def run(directory):
    with Cluster(directory) as cluster, cluster.proxy() as proxy:
        cluster.apply(policy("everyone", maxTimeoutSeconds=20, excludeResources=["secrets"]))
        pairs = [cluster.add_tenants([f"routed-{n}", f"native-{n}"]) for n in range(len(WRITES))]
        both = list(zip(WRITES, pairs, strict=True))
        cluster.add_native([native.native(each.type, each.hooks) for each, (_, native) in both])
        cluster.add_routes([routed.route(**{each.type: each.hooks}) for each, (routed, _) in both])
        with Backend(directory, [tenant for pair in pairs for tenant in pair]) as backend:
            cluster.wait_for_routes(proxy, len(WRITES))
            for write, pair in both:
                times = _compare(cluster, proxy, backend, write, pair)
                row = Row(write.measure, "ms", *map(typical, times), "native", at_most=write.at_most)
                yield replace(row, is_headline=write.is_headline)
                if write.manifest is pods.pod:
                    yield Row(f"{write.measure}, p99", "ms", *map(p99, map(pooled, times)), "native")
        yield _through_nginx(cluster, directory)


def _through_nginx(cluster, directory):
    """The least that one more hop can add to a write."""
    hop, native = pair = cluster.add_tenants(["hop", "direct"])
    with Backend(directory, pair), nginx(directory / "nginx", hop) as (_, client):
        configuration = hop.native("validating", [ON_PODS])
        configuration["webhooks"][0]["clientConfig"] = {
            "url": f"https://127.0.0.1:{client.port}{ON_PODS['path']}",
            "caBundle": base64.b64encode((directory / "nginx" / "ca.crt").read_bytes()).decode(),
        }
        cluster.add_native([configuration, native.native("validating", [ON_PODS])])
        for tenant in pair:
            eventually(partial(cluster.refusal, tenant.namespace))
        sides = {each.namespace: partial(cluster.time_a_write, each.namespace) for each in pair}
        times = take_turns(sides, ROUNDS, WRITES[0].count).values()
    return Row(
        "Pod create, one webhook, with nginx in the proxy's place", "ms", *map(typical, times), "native"
    )


def _compare(cluster, proxy, backend, write, pair):
    """The routed side's rounds, and the native one's."""
    progress(f"{write.measure}: {ROUNDS} rounds of {write.count}")
    for tenant in pair if not write.is_selected else ():  # So the webhook is there, for other Pods.
        eventually(partial(cluster.refusal, tenant.namespace, pods.OTHER_LABELS))
    sides = {
        t.namespace: partial(cluster.time_a_write, t.namespace, write.labels, write.manifest) for t in pair
    }
    answered, reviewed = backend.answered, allowed(proxy, write.type)
    times = take_turns(sides, ROUNDS, write.count)
    reviews = (ROUNDS + 1) * write.count * write.is_selected
    expect("calls to the backend", backend.answered - answered, 2 * reviews * len(write.hooks))
    expect("reviews by the proxy", allowed(proxy, write.type) - reviewed, reviews)
    return list(times.values())
