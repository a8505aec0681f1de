"""Writes a second from 8 clients: a backend behind the proxy, and the same one registered natively."""

import json
from statistics import median
from typing import NamedTuple

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster, collection_of
from tests.benchmarks.load import alternating, write_at_once
from tests.benchmarks.results import Row, expect, progress
from tests.benchmarks.tenants import ON_PODS, PODS
from tests.benchmarks.usage import allowed, wait_until_idle
from tests.support.manifests import config_map, rule, webhook
from tests.support.waiting import eventually

ROUNDS, CLIENTS = 10, 8
_GROUP = "shop.example.com"


class Burst(NamedTuple):
    measure: str
    hooks: dict  # By type.
    manifest: dict
    labels: set  # Those that the mutators must add, with one call each.
    count: int  # In a round.
    at_least: float


def _operators_pod():
    pod = pods.pod("orders")
    owner = {"apiVersion": f"{_GROUP}/v1", "kind": "Thing", "name": "orders", "uid": pods.UID}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


def _selecting(number):
    return webhook(f"/label/m{number}", objectSelector={"matchLabels": {"shard": str(number)}})


def _long_list():
    items = [{"name": f"shard-{n}", "port": 8000 + n, "weight": n % 100} for n in range(4800)]
    metadata = {"name": "orders", "labels": {"app": "orders"}}
    return {"apiVersion": f"{_GROUP}/v1", "kind": "Thing", "metadata": metadata, "spec": {"items": items}}


_THREE = ("first", "second", "third")
BURSTS = [
    Burst(
        "An operator's Pod, through a mutator and a validator",
        {"mutating": [webhook("/label/first", PODS)], "validating": [ON_PODS]},
        _operators_pod(),
        {"first"},
        400,
        0.9,
    ),
    Burst(
        "64 mutators with selectors, of which one matches",
        {"mutating": [_selecting(number) for number in range(64)]},
        config_map("orders", {"shard": "40"}),
        {"m40"},
        800,
        0.9,
    ),
    Burst(
        "A custom object of 4,800 list items, through three mutators",
        {"mutating": [webhook(f"/label/{each}", rule("things", groups=_GROUP)) for each in _THREE]},
        _long_list(),
        set(_THREE),
        32,
        1.3,
    ),
]


def run(directory):
    with Cluster(directory) as cluster, cluster.proxy() as proxy:
        cluster.add_definitions([_GROUP])
        pairs = [cluster.add_tenants([f"routed-{n}", f"native-{n}"]) for n in range(len(BURSTS))]
        with Backend(directory, [tenant for pair in pairs for tenant in pair]) as backend:
            for burst, (routed, native) in zip(BURSTS, pairs, strict=True):
                # One row's at a time, because every write in the cluster is matched against native webhooks.
                route = routed.route(**burst.hooks)
                configurations = [native.native(*each) for each in burst.hooks.items()]
                cluster.add_native(configurations)
                cluster.add_routes([route])
                cluster.wait_until_ready(route)
                rates = _compare(cluster, proxy, backend, burst, routed.namespace, native.namespace)
                measure = f"{burst.measure}, from {CLIENTS} clients"
                yield Row(measure, "writes/s", *rates, "native", at_least=burst.at_least, is_headline=True)
                for each in (route, *configurations):
                    cluster.delete(each)


def _compare(cluster, proxy, backend, burst, *namespaces):
    progress(f"{burst.measure}: {ROUNDS} rounds of {burst.count}")
    metadata = dict(burst.manifest["metadata"])
    metadata["generateName"] = f"{metadata.pop('name')}-"
    body = cluster.new_path("object.json")
    body.write_text(json.dumps(burst.manifest | {"metadata": metadata}))
    paths = [collection_of(burst.manifest | {"metadata": {"namespace": each}}) for each in namespaces]
    calls = len(burst.labels) + len(burst.hooks.get("validating", ()))

    def is_in_force(path):
        answered = backend.answered
        labels = cluster.api.post(f"{path}?dryRun=All", body.read_bytes()).ok()["metadata"]["labels"]
        expect("added labels", labels.keys() - metadata["labels"].keys(), burst.labels)
        return backend.answered - answered == calls

    for path in paths:
        eventually(lambda path=path: is_in_force(path))
    wait_until_idle(proxy, cluster.api_server)
    rates, reviewed = {path: [] for path in paths}, [allowed(proxy, each) for each in burst.hooks]
    for path in alternating(paths, 1 + ROUNDS):
        answered = backend.answered
        rates[path].append(write_at_once(cluster, path, body, CLIENTS, burst.count))
        _expect_about("calls to the backend", backend.answered - answered, calls * burst.count)
    for type_, before in zip(burst.hooks, reviewed, strict=True):
        _expect_about(f"{type_} reviews", allowed(proxy, type_) - before, (1 + ROUNDS) * burst.count)
    return [median(each[1:]) for each in rates.values()]


def _expect_about(what, found, wanted):
    """Never fewer. When a generated name is taken, the API server has the object reviewed under another."""
    expect(what, found, min(max(found, wanted), wanted + wanted // 100))
