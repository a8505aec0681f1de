"""Processor time per review, beside nginx, with TLS on both sides and 32 connections."""

from statistics import median

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.load import alternating, saturate
from tests.benchmarks.nginx import nginx
from tests.benchmarks.results import Row, expect, progress
from tests.benchmarks.tenants import ON_PODS, local_tenants, proxy_on_files
from tests.benchmarks.usage import allowed, cpu_seconds

ROUNDS, SMALL_REVIEWS, LARGE_REVIEWS = 7, 5000, 192


def run(directory):
    (tenant,) = tenants = local_tenants("team")
    with (
        Backend(directory, tenants) as backend,
        proxy_on_files(directory, tenants, [tenant.route(validating=[ON_PODS])]) as proxy,
        nginx(directory / "nginx", tenant) as reference,
    ):
        sides = [(proxy, proxy.client()), reference]

        def microseconds(count, review):
            (directory / "review.json").write_bytes(review)
            samples = {side: [] for side in sides}
            for side in alternating(sides, 1 + ROUNDS):
                process, client = side
                answered, reviewed, before = backend.answered, allowed(proxy), cpu_seconds(process)
                saturate(client, directory / "review.json", count)
                samples[side].append(1e6 * (cpu_seconds(process) - before) / count)
                expect("calls to the backend", backend.answered - answered, count)
                expect("reviews by the proxy", allowed(proxy) - reviewed, count if process is proxy else 0)
            return [median(each[1:]) for each in samples.values()]

        small = pods.review("team")
        progress(f"{ROUNDS} rounds of {SMALL_REVIEWS:,} reviews of {len(small):,} bytes")
        yield Row("CPU per 4 KB review", "µs", *microseconds(SMALL_REVIEWS, small), "nginx", at_most=3.5)
        for shape, large in (
            ("text", pods.large_text_review("team")),
            ("structure", pods.large_review("team")),
        ):
            progress(f"{ROUNDS} rounds of {LARGE_REVIEWS:,} reviews of {len(large):,} bytes")
            figures = microseconds(LARGE_REVIEWS, large)
            yield Row(f"CPU per 1 MB review, of {shape}", "µs", *figures, "nginx", at_most=1.5)
