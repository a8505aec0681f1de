"""What a build offers to its users, found from outside, as lists of facts that can be compared."""

import base64
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from tests.support.installation import SECRET
from tests.support.manifests import webhook
from tests.support.waiting import eventually

# No setting takes this. As a host's name it is too long to be looked up, and as a file's it names none.
_UNUSABLE = "X" * 70
_SAFE = {"WEBHOOK_PROXY_HOST": "127.0.0.1", "WEBHOOK_PROXY_PORT": "0", "WEBHOOK_PROXY_METRICS_PORT": "0"}
_OPEN_LABELS = ("namespace", "route", "webhook", "le")


def command_line(build):
    """Each command, and each of its flags, with whether it takes a value and which ones."""
    facts = set(_flags("webhook-proxy", summary := _help(build)))
    for command in re.findall(r"^ {4}([a-z]\S*)(?: {2,}|$)", summary, re.M):
        facts |= {command, *_flags(command, _help(build, command))}
    return sorted(facts)


def variables(build, candidates, home):
    """Those of `candidates`, such as "serve WEBHOOK_PROXY_PORT", that change how their command fails."""

    def complaint(command, environment):
        words = [command, "orders.shop.example"] if command == "release" else [command]
        nowhere = {"HOME": str(home), "KUBECONFIG": str(home / "absent"), **_SAFE}
        done = _run(build, *words, env=nowhere | environment, cwd=home)
        assert done.returncode == 1, done
        return done.stderr

    def is_read(candidate):
        command, variable = candidate.split()
        return complaint(command, {variable: _UNUSABLE}) != usual[command]

    usual = {command: complaint(command, {}) for command in {each.split()[0] for each in candidates}}
    with ThreadPoolExecutor(2) as pool:
        verdicts = pool.map(is_read, candidates)
    return sorted(each for each, read in zip(candidates, verdicts, strict=True) if read)


def possible_variables(command_line_facts):
    flags = (
        re.fullmatch(r"(serve|release) --(?!help)([\w-]+)( VALUE)?", each) for each in command_line_facts
    )
    return [f"{each[1]} WEBHOOK_PROXY_{each[2].upper().replace('-', '_')}" for each in flags if each]


def chart_schema(build):
    return json.loads((build.root / "deploy" / "chart" / "values.schema.json").read_text())


def endpoints(plane, proxy, candidates):
    """Those of `candidates`, such as "GET /metrics", that a replica on a cluster serves."""
    ca = base64.b64decode(plane.api.get(SECRET).ok()["data"]["ca.crt"])
    reviews = proxy.client(ca, "webhook-proxy.webhook-proxy.svc")

    def is_served(method, path):  # An empty review is a bad request.
        return (
            proxy.health.get(path).status == 200 if method == "GET" else reviews.post(path, {}).status == 400
        )

    return sorted(each for each in candidates if is_served(*each.split()))


def metrics(proxy, tenant):
    """Each metric with its type, its labels, and their values where those are a fixed set."""
    tenant.route(validating=[webhook("/allow")], mutating=[webhook("/label")])
    tenant.create().ok()  # A route's series appear with its first call.
    if "canary_result" in proxy.health.get("/metrics").text:  # It has no series before its first dry run.
        eventually(lambda: proxy.metric("canary_result", outcome="passed"))
    facts = set()
    for family in text_string_to_metric_families(proxy.scrape().text):
        for sample in family.samples:
            facts.add(f"{sample.name} of a {family.type}")
            for label, value in sample.labels.items():
                facts.add(f"{family.name} {label}" + ("" if label in _OPEN_LABELS else f"={value}"))
    return sorted(facts)


def _help(build, *command):
    done = _run(build, *command, "--help", env={"COLUMNS": "500"})
    assert done.returncode == 0, done
    return done.stdout


def _run(build, *words, **options):
    command = [*build.program, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)


def _flags(command, text):
    """Python 3.13 prints `-n, --namespace NAME` where earlier ones print `-n NAME, --namespace NAME`."""
    for spellings in re.findall(r"^  (-\S+(?: \S+)*)", text, re.M):
        value = spellings.rpartition(", ")[2].partition(" ")[2]
        choices = value.strip("{}").split(",") if value.startswith("{") else []
        for spelling in spellings.split(", "):
            flag = f"{command} {spelling.split()[0]}"
            yield f"{flag} VALUE" if value else flag
            yield from (f"{flag}={choice}" for choice in choices)
