"""One namespace's reviews while another's backend hangs, or while another's match condition crawls."""

import time
from contextlib import ExitStack, contextmanager

from tests.benchmarks import pods
from tests.benchmarks.backend import Backend
from tests.benchmarks.load import h2load, probed_p99, probing
from tests.benchmarks.results import Row, expect, progress, typical
from tests.benchmarks.tenants import ON_PODS, PODS, local_tenants, proxy_on_files
from tests.benchmarks.usage import allowed, megabytes, metric, wait_until_idle
from tests.support.manifests import webhook
from tests.support.process import Process
from tests.support.waiting import eventually

ROUNDS, SECONDS, HUNG_CALLS = 5, 3, 1000

_QUICK = "object.metadata.name.startsWith('orders')"
# Within CEL's iteration budget, and seconds of work.
_SLOW = "object.spec.containers[0].env.all(each, object.metadata.name.findAll('x').size() > 0)"
_ERRORS = 'reviews_total{outcome="error",type="validating"}'


def run(directory):
    tenants = local_tenants("plain", "conditional", "hung", "slow")
    hooks = [
        ON_PODS,
        _with_condition(_QUICK),
        webhook("/hang", PODS, timeoutSeconds=30),
        _with_condition(_SLOW),
    ]
    routes = [tenant.route(validating=[hook]) for tenant, hook in zip(tenants, hooks, strict=True)]
    # By default the proxy would hold many of those calls back, which is the easier case.
    flags = (f"--max-calls={HUNG_CALLS}", "--max-patch-share=1")
    with Backend(directory, tenants) as backend, proxy_on_files(directory, tenants, routes, *flags) as proxy:
        _probe(proxy, backend, "plain", "conditional")
        yield from _hung_calls(directory, proxy, backend)
        yield from _slow_condition(directory, proxy, backend)


def _with_condition(expression):
    return {**ON_PODS, "matchConditions": [{"name": "condition", "expression": expression}]}


def _hung_calls(directory, proxy, backend):
    quiet, arriving, held, memory = [], [], [], []
    review = pods.review("hung", user="ada")  # A controller's write would get 429 in place of waiting.
    for number in range(ROUNDS):
        progress(f"{HUNG_CALLS:,} hung calls, round {number + 1} of {ROUNDS}")
        wait_until_idle(proxy)
        quiet += _probe(proxy, backend, "plain")
        with ExitStack() as stack:
            with probing(proxy.client(), pods.review("plain")) as samples:
                options = (f"--clients={HUNG_CALLS}", f"--requests={HUNG_CALLS}")
                stack.enter_context(_sending(directory, proxy, review, *options))
                eventually(lambda: backend.hanging == HUNG_CALLS)
            arriving.append(samples)
            held += _probe(proxy, backend, "plain")
            memory.append(megabytes(proxy))
            expect("calls that still hang", backend.hanging, HUNG_CALLS)
        eventually(lambda: backend.hanging == 0)

    name = "A review beside 1,000 hung calls"
    yield Row(f"{name}, p99", "ms", typical(held, probed_p99), typical(quiet, probed_p99), "quiet", at_most=2)
    yield Row("The slowest review while those all connect at once", "ms", typical(arriving, max))
    yield Row(
        "Memory with 1,000 hung calls, fifth time", "MB", memory[-1], memory[0], "first time", at_most=1.1
    )


def _slow_condition(directory, proxy, backend):
    review = pods.review("slow", variables=1000, name="x" * 100_000)
    cause = proxy.client().post("/validate", review).ok()["response"]["status"]["message"]
    assert "--condition-timeout" in cause, f"the slow condition did not run out of time: {cause}"
    pace = ("--clients=4", "--rps=2", f"--duration={2 * SECONDS}")
    quiet, traffic_only, disturbed = [], [], []
    for number in range(ROUNDS):
        progress(f"a slow condition, round {number + 1} of {ROUNDS}")
        wait_until_idle(proxy)
        quiet.append(_probe(proxy, backend, "plain", "conditional"))
        with _sending(directory, proxy, review, *pace, path="/mutate"):  # No webhook matches there.
            traffic_only.append(_probe(proxy, backend, "plain", "conditional"))
        errors, timeouts = metric(proxy, _ERRORS), proxy.output.count("--condition-timeout")
        with _sending(directory, proxy, review, *pace):
            disturbed.append(_probe(proxy, backend, "plain", "conditional"))
        assert metric(proxy, _ERRORS) > errors, "the slow namespace got no review"
        assert proxy.output.count("--condition-timeout") > timeouts, "the slow condition did not run"

    names = ("A review beside a slow condition, p99", "A review with a condition, beside a slow one, p99")
    for position, name in enumerate(names):
        figure, when_quiet, with_traffic = (
            typical([each[position] for each in rounds], probed_p99)
            for rounds in (disturbed, quiet, traffic_only)
        )
        yield Row(name, "ms", figure, when_quiet, "quiet", at_most=2)
        yield Row(name, "ms", figure, with_traffic, "the same traffic, no condition")


@contextmanager
def _sending(directory, proxy, review, *options, path="/validate"):
    (directory / "review.json").write_bytes(review)
    command = h2load(proxy.client(), directory / "review.json", *options, path=path)
    with Process(command, directory / "h2load.log"):
        yield


def _probe(proxy, backend, *namespaces):
    """Each namespace's milliseconds, over the same few seconds."""
    answered, reviewed = backend.answered, allowed(proxy)
    with ExitStack() as stack:
        samples = [stack.enter_context(probing(proxy.client(), pods.review(each))) for each in namespaces]
        time.sleep(SECONDS)
    sent = sum(1 + len(each) for each in samples)
    expect("calls and reviews", (backend.answered - answered, allowed(proxy) - reviewed), (sent, sent))
    return samples
