"""Requests to a server: as many as it takes with h2load, or at a steady pace to time each."""

import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.benchmarks import pods
from tests.benchmarks.results import expect, p99

CONNECTIONS = 32
_PROBE_MILLISECONDS = 4


def h2load(client, review_path, *options, path="/validate"):
    """The command that posts a file to the server behind `client`, in HTTP/1.1 as the API server does."""
    url = f"https://{client.host}:{client.port}{path}?timeout=30s"
    return ["h2load", "--h1", "-H", "Content-Type: application/json", f"--data={review_path}", *options, url]


def saturate(client, review_path, count):
    """Reviews per second. h2load shows no answers, so it checks one, and that the rest are as long."""
    length = len(ask(client, review_path.read_bytes()).body)
    command = h2load(client, review_path, f"--clients={CONNECTIONS}", f"--requests={count - 1}")
    output = _all_succeed(command, count - 1)
    expect("bytes of answers", int(re.search(r"\((\d+)\) data", output)[1]), (count - 1) * length)
    return _rate(output)


def write_at_once(cluster, path, body_path, clients, count):
    """Creates per second, of an object with a `generateName`. Clients in Python would be the bottleneck."""
    command = ["h2load", "--h1", f"--clients={clients}", f"--requests={count}", f"--data={body_path}"]
    command += ["-H", "Content-Type: application/json", "-H", f"Authorization: Bearer {cluster.admin_token}"]
    return _rate(_all_succeed([*command, cluster.url + path], count))


def _all_succeed(command, count):
    output = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    expect("requests that succeeded", int(re.search(r"(\d+) 2xx", output)[1]), count)
    return output


def _rate(output):
    return float(re.search(r"([\d.]+) req/s", output)[1])


def ask(client, review):
    """Post a review that must be allowed."""
    answer = client.post("/validate", review)
    expect("the answer", answer.ok()["response"], {"uid": pods.UID, "allowed": True})
    return answer


@contextmanager
def probing(client, review):
    """Yields a list that fills, until the block ends, with the milliseconds of up to 250 reviews a second."""
    samples, stop = [], threading.Event()

    def probe():
        while not stop.is_set():
            started = time.perf_counter()
            ask(client, review)
            samples.append(1000 * (time.perf_counter() - started))
            time.sleep(max(0, _PROBE_MILLISECONDS - samples[-1]) / 1000)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(ask, client, review).result()  # The thread's own connection.
        running = thread.submit(probe)
        try:
            yield samples
        finally:
            stop.set()
        running.result()


def probed_p99(samples, step=_PROBE_MILLISECONDS):
    """Counts the reviews that were due during a slow one too. Otherwise a long stall would be one sample."""
    return p99([each - step * due for each in samples for due in range(1 + int(each // step))])


def alternating(sides, rounds):
    """Each side once per round, with the order reversed every other round."""
    for number in range(rounds):
        yield from list(sides)[:: -1 if number % 2 else 1]
