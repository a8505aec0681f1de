"""One tenant's writes through the API server, beside each kind of bad neighbour and beside all at once."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import yaml

from tests.benchmarks import bad_neighbours, pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.cluster import Cluster
from tests.benchmarks.load import probed_p99
from tests.benchmarks.results import Row, progress
from tests.benchmarks.usage import peak_megabytes, wait_until_idle
from tests.support.chart import CHART
from tests.support.manifests import config_map, rule, webhook

# In each namespace, 8 clients write 10 times a second each. So a p99 is of at least 1,000 writes.
CLIENTS, PERIOD_MILLISECONDS = 8, 100
_WATCHED = webhook(
    "/validate",
    rule("pods configmaps"),
    # With `find`, so that it needs one of the workers that the neighbours keep busy.
    matchConditions=[{"name": "named", "expression": "object.metadata.name.find('.') != ''"}],
)


def run(directory):
    neighbours = {
        "no bad neighbour": [],
        **{name: [each] for name, each in bad_neighbours.BY_NAME.items()},
        "all bad neighbours at once": list(bad_neighbours.BY_NAME.values()),
    }
    with _world(directory) as world:
        for name, present in neighbours.items():
            yield from _beside(world, name, present)
        name = "Beside any bad neighbour"
        yield Row(f"{name}: the tenant's failed writes", "", len(world.failed), at_most=0)
        yield Row(f"{name}: peak memory, with workers", "MB", max(world.memory), at_most=_memory_limit())
    if world.errors:
        raise ExceptionGroup("some neighbours did not do what they should", world.errors)


@contextmanager
def _world(directory):
    with Cluster(directory, controllers=["replicaset"]) as cluster, cluster.proxy() as proxy:
        tenants = cluster.add_tenants(["good", *bad_neighbours.NAMESPACES, "plain"])
        world = _World(cluster, proxy, {each.namespace: each for each in tenants})
        bad_neighbours.give_a_costly_chain(world.tenants["chain"])
        (directory / "good").mkdir()
        with (
            Backend(directory / "good", tenants[:1]),  # Its own, or it would wait for the neighbours' calls.
            Backend(directory, tenants[1:]),
            world.routes(tenants[0].route(validating=[_WATCHED])),
        ):
            yield world


def _beside(world, name, neighbours):
    """The namespace with no route never reaches the proxy, so it shows the API server's own delay."""
    progress(name)
    failed = len(world.failed)
    with ExitStack() as stack:
        harms = [stack.enter_context(each(world)) for each in neighbours]
        wait_until_idle(world.proxy, world.cluster.api_server)
        with (
            peak_megabytes(world.proxy) as peak,
            world.writing("good", "plain") as samples,
            ThreadPoolExecutor(1 + len(harms)) as pool,
        ):
            running = [pool.submit(harm) for harm in harms]
        assert world.cluster.refusal("good"), "the good tenant's route is no longer enforced"
    world.memory += peak
    for message in world.failed[failed:][:3]:
        progress(message)
    if errors := [
        each.exception() for each in running if each.exception()
    ]:  # The others can still be measured.
        progress(f"no figure, because of {errors!r:.500}")
        world.errors += errors
        return
    progress(f"{len(samples[0]):,} and {len(samples[1]):,} writes")
    figures = (probed_p99(each, PERIOD_MILLISECONDS) for each in samples)
    row = Row(f"Pod create beside {name}, p99", "ms", *figures, "a namespace with no route")
    yield replace(row, at_most=1.5 if harms else None, is_headline=len(harms) > 1)
    for row in (len(harms) == 1 and running[0].result()) or ():
        yield replace(row, measure=f"Beside {name}: {row.measure}")


def _memory_limit():
    limit = yaml.safe_load((CHART / "values.yaml").read_text())["resources"]["limits"]["memory"]
    return int(limit.removesuffix("Mi")) * 2**20 / 1e6


class _World:
    """The cluster. Tenants write as ordinary users, so that priority and fairness applies to them."""

    def __init__(self, cluster, proxy, tenants):
        self.cluster, self.proxy, self.tenants = cluster, proxy, tenants
        self.failed = []  # The well-behaved user's writes.
        self.memory, self.errors = [], []
        self._groups, self._numbers = 0, itertools.count()
        cluster.kubectl(
            "create", "clusterrolebinding", "tenants", "--clusterrole=cluster-admin", "--group=tenants"
        )
        self.api, self._good = (cluster.client(user=each, groups=["tenants"]) for each in ("bad", "good"))

    def post(self, namespace, resource, body):
        return self.api.post(f"/api/v1/namespaces/{namespace}/{resource}", body).status

    @contextmanager
    def routes(self, *routes):
        with self.submitting(*routes) as submit:
            submit()
            yield

    @contextmanager
    def submitting(self, *routes):
        """Yields what creates the routes, and waits until they are Ready. Leaving deletes them."""

        def submit():
            for route in routes:
                self.cluster.create_route(route)
            for route in routes:
                self.cluster.wait_until_ready(route)

        yield submit
        for route in routes:
            self.cluster.delete(route)

    def install_groups(self, total):
        self.cluster.add_definitions([f"g{number}.example.com" for number in range(self._groups, total)])
        self._groups = max(self._groups, total)

    def make_large_writes(self, count):
        for _ in range(count):
            self._write("good", "configmaps?dryRun=All", config_map(data={"text": "x" * 900_000}))

    @contextmanager
    def writing(self, *namespaces):
        """Yields a list for each, which fills with the milliseconds of a well-behaved user's Pod creates."""
        samples, stop = {each: [] for each in namespaces}, threading.Event()
        clients, period = namespaces * CLIENTS, PERIOD_MILLISECONDS / 1000
        connected = threading.Barrier(1 + len(clients), timeout=120)

        def keep_writing(number, namespace):
            self._write(namespace, "pods", self._new_pod())  # The thread's own connection.
            connected.wait()
            until = time.monotonic() + bad_neighbours.SECONDS
            while not stop.is_set() or time.monotonic() < until:
                time.sleep((period * number / len(clients) - time.monotonic()) % period)  # Its own moment.
                samples[namespace].append(self._write(namespace, "pods", self._new_pod()))

        with ThreadPoolExecutor(len(clients)) as pool:
            running = pool.map(keep_writing, range(len(clients)), clients)
            try:
                connected.wait()
                yield list(samples.values())
            finally:
                stop.set()
            list(running)

    def _new_pod(self):
        return pods.pod(f"orders-{next(self._numbers):06}")

    def _write(self, namespace, resource, manifest):
        body, started = json.dumps(manifest).encode(), time.perf_counter()
        try:
            self._good.post(f"/api/v1/namespaces/{namespace}/{resource}", body).ok()
        except (AssertionError, OSError) as error:
            self.failed.append(f"{namespace}: {error!r:.400}")
        return 1000 * (time.perf_counter() - started)
