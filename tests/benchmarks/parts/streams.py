"""The CPU time of `import` on a large operator's stream, beside a process that only loads it with libyaml."""

import resource
import subprocess
import sys
from statistics import median

from proxy.manifests.yaml_syntax import to_yaml
from tests.benchmarks.load import alternating
from tests.benchmarks.results import Row, progress
from tests.support.commands import configuration, definition, native
from tests.support.manifests import rule
from tests.support.proxy import COMMAND

ROUNDS = 7
# As the largest operators have them: 1.8 MB, nearly all of it the CRDs' schemas.
CRDS, FIELDS, WEBHOOKS = 11, 700, 43
_BASELINE = "loading it with libyaml"
_LOAD = "import sys, yaml; list(yaml.load_all(open(sys.argv[1], 'rb'), yaml.CSafeLoader))"


def stream():
    crds = [definition(f"kind{number}s.shop.example") for number in range(CRDS)]
    fields = {
        f"f{n}": {"description": f"Field {n} says what it is for.\n" * 5, "type": "string"}
        for n in range(FIELDS)
    }
    for crd in crds:
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = fields
    hooks = (
        native(f"h{n}.shop.example", rule(f"kind{n % CRDS}s", groups="shop.example")) for n in range(WEBHOOKS)
    )
    return to_yaml([*crds, configuration(*hooks)])


def cpu_ms(command):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run(command, capture_output=True, timeout=60, check=True)
    return 1000 * (used() - before)


def run(directory):
    (file := directory / "install.yaml").write_text(stream())
    plain = [COMMAND, "import", file, "--namespace=team"]
    commands = {
        "import": plain,
        "import --rewrite": [*plain, "--rewrite", "--admin-output", directory / "admin.yaml"],
        _BASELINE: [sys.executable, "-c", _LOAD, file],
    }
    progress(f"{ROUNDS} rounds of {len(commands)} commands")
    samples = {name: [] for name in commands}
    for name in alternating(commands, ROUNDS):
        samples[name].append(cpu_ms(commands[name]))
    baseline, size = median(samples.pop(_BASELINE)), f"{file.stat().st_size / 1e6:.1f} MB"
    for name, times in samples.items():
        yield Row(f"CPU of {name}, on {size}", "ms", median(times), baseline, _BASELINE)
