"""How long the commands that need no cluster take, beside merely importing the Kubernetes client."""

import json
import subprocess
import sys
import time
from statistics import median

from tests.benchmarks.load import alternating
from tests.benchmarks.results import Row, progress
from tests.benchmarks.tenants import Tenant, five_webhooks
from tests.support.proxy import COMMAND

ROUNDS = 7
_BASELINE = "importing kubernetes_asyncio"


def run(directory):
    tenant, native, route = Tenant("team"), directory / "native.yaml", directory / "route.yaml"
    native.write_text(json.dumps(tenant.native("validating", five_webhooks(0))))
    route.write_text(json.dumps(tenant.route(validating=five_webhooks(0))))
    # Each with a text that it must print.
    commands = {
        "--help": ([COMMAND, "--help"], "serve"),
        "import": ([COMMAND, "import", native, "--namespace=team"], "kind: WebhookRoute"),
        "check": ([COMMAND, "check", route], "route"),
        _BASELINE: ([sys.executable, "-c", "import kubernetes_asyncio"], ""),
    }
    progress(f"{ROUNDS} rounds of {len(commands)} commands")
    samples = {name: [] for name in commands}
    for name in alternating(commands, 1 + ROUNDS):
        command, text = commands[name]
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        samples[name].append(1000 * (time.perf_counter() - started))
        assert done.returncode == 0 and text in done.stdout, f"{name} failed: {done.stdout}{done.stderr}"
    baseline = median(samples.pop(_BASELINE)[1:])
    for name, times in samples.items():
        target = None if name == "import" else 0.5
        yield Row(f"webhook-proxy {name}", "ms", median(times[1:]), baseline, _BASELINE, at_most=target)
