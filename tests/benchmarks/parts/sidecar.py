"""What `webhook-proxy sidecar` adds to a list and to a watch event, and its memory after many events."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

from tests.benchmarks import pods
from tests.benchmarks.cluster import take_turns
from tests.benchmarks.load import write_at_once
from tests.benchmarks.results import Row, expect, progress, typical
from tests.benchmarks.usage import megabytes
from tests.support.control_plane import ControlPlane
from tests.support.manifests import config_map, namespace
from tests.support.sidecar import Sidecar

ROUNDS, PODS, LISTS, EVENTS = 5, 100, 40, 200
WATCHES, BATCHES, BATCH = 20, 50, 100  # Every watch gets every write.
_HOME = "/api/v1/namespaces/home"


def run(directory):
    with ControlPlane(directory) as plane, Sidecar(plane, "home") as sidecar:
        plane.api.post("/api/v1/namespaces", namespace("home")).ok()
        # The sidecar is asked for the whole cluster, as an operator would ask.
        sides = {"sidecar": (sidecar.client(plane.admin_token), "/api/v1"), "direct": (plane.api, _HOME)}
        yield Row(f"Sidecar: a list of {PODS} Pods", "ms", *_lists(plane, sides), "a direct call")
        yield Row("Sidecar: from a write to its watch event", "ms", *_events(plane, sides), "a direct watch")
        early, late = _memory(plane, sidecar, *sides["sidecar"])
        events = WATCHES * BATCHES * BATCH
        yield Row(f"Sidecar: memory after {events:,} events", "MB", late, early, f"after {events // 10:,}")


def _lists(plane, sides):
    progress(f"{ROUNDS} rounds of {LISTS} lists")
    plane.api.post("/api/v1/namespaces/default/pods", pods.pod("elsewhere")).ok()
    for number in range(PODS):
        plane.api.post(f"{_HOME}/pods", pods.pod(f"orders-{number}")).ok()

    def time_a_list(client, root):
        started = time.perf_counter()
        answer = client.get(f"{root}/pods")
        elapsed = time.perf_counter() - started
        expect("listed Pods", len(answer.ok()["items"]), PODS)
        return 1000 * elapsed

    timers = {name: partial(time_a_list, *side) for name, side in sides.items()}
    return map(typical, take_turns(timers, ROUNDS, LISTS).values())


def _events(plane, sides):
    """Each side watches its own ConfigMap. The event may come before the answer, so a thread writes."""
    progress(f"{ROUNDS} rounds of {EVENTS} events")

    def time_an_event(name, events):
        data = {"written": str(started := time.perf_counter())}
        writing = writer.submit(plane.api.patch, f"{_HOME}/configmaps/{name}", {"data": data})
        event = next(events)
        elapsed = time.perf_counter() - started
        expect("the event's data", event["object"]["data"], writing.result().ok()["data"])
        return 1000 * elapsed

    with ExitStack() as stack, ThreadPoolExecutor(1) as writer:
        timers = {}
        for name, (client, root) in sides.items():
            plane.api.post(f"{_HOME}/configmaps", config_map(name, {"side": name})).ok()
            events = stack.enter_context(_watch(plane, client, root, name))
            expect("the first event", next(events)["type"], "ADDED")
            timers[name] = partial(time_an_event, name, events)
        return map(typical, take_turns(timers, ROUNDS, EVENTS).values())


def _memory(plane, sidecar, client, root):
    """After a tenth of the events, and after all."""
    progress(f"{BATCHES * BATCH:,} writes, to each of {WATCHES} watches")
    body, memory = plane.new_path("object.json"), []
    metadata = {"generateName": "orders-", "labels": {"side": "many"}}
    body.write_text(json.dumps(config_map(data={"text": "x" * 500}) | {"metadata": metadata}))
    with ExitStack() as stack:
        watches = [stack.enter_context(_watch(plane, client, root, "many")) for _ in range(WATCHES)]
        for _ in range(BATCHES):
            write_at_once(plane, f"{_HOME}/configmaps", body, 1, BATCH)
            for events in watches:
                expect("the events", {next(events)["type"] for _ in range(BATCH)}, {"ADDED"})
            memory.append(megabytes(sidecar))
    return memory[BATCHES // 10 - 1], memory[-1]


def _watch(plane, client, root, side):
    """The events of the ConfigMaps with that label, from the server behind `client`."""
    return closing(_follow(plane, client, f"{root}/configmaps?watch=true&labelSelector=side={side}"))


def _follow(plane, client, path):
    """The API server ends a watch that falls behind, so this resumes it, as any client does."""
    since = ""
    while True:
        connection = http.client.HTTPSConnection(client.host, client.port, context=client.context, timeout=60)
        with closing(connection):
            connection.request("GET", path + since, headers={"Authorization": f"Bearer {plane.admin_token}"})
            with connection.getresponse() as answer:
                expect("the watch's status", answer.status, 200)
                for event in map(json.loads, answer):
                    since = f"&resourceVersion={event['object']['metadata']['resourceVersion']}"
                    yield event
