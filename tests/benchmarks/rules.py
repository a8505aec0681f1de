"""Twenty rules that a platform team might set for Pods, in CEL and in Rego, and how to break each."""

from typing import NamedTuple

from tests.benchmarks import pods
from tests.benchmarks.tenants import PODS


class Rule(NamedTuple):
    message: str
    cel: str  # True for a good Pod.
    rego: str  # True for a bad one.
    path: str  # Where a bad Pod differs,
    value: object  # and what it has there. None is nothing.

    def broken_by(self):
        *parents, last = self.path.split(" ")
        holder = pod = pods.pod("broken")
        for key in parents:
            holder = holder[int(key) if key.isdigit() else key]
        if self.value is None:
            del holder[last]
        else:
            holder[last] = self.value
        return pod


def _of_containers(message, cel, rego, path, value):
    cel, rego = f"object.spec.containers.all(c, {cel})", f"some c in pod.spec.containers; {rego}"
    return Rule(message, cel, rego, f"spec containers 0 {path}", value)


def _never(field):
    cel = f"!has(object.spec.{field}) || !object.spec.{field}"
    return Rule(f"{field} is not allowed", cel, f"pod.spec.{field}", f"spec {field}", True)


def _sets(kind, resource):
    return _of_containers(
        f"{kind} must name {resource}",
        f"has(c.resources.{kind}) && '{resource}' in c.resources.{kind}",
        f"not c.resources.{kind}.{resource}",
        f"resources {kind} {resource}",
        None,
    )


RULES = [
    _of_containers(
        "images must come from example.com",
        "c.image.startsWith('example.com/')",
        'not startswith(c.image, "example.com/")',
        "image",
        "example.org/orders:1",
    ),
    _of_containers(
        "the tag latest is not allowed",
        "!c.image.endsWith(':latest')",
        'endswith(c.image, ":latest")',
        "image",
        "example.com/orders:latest",
    ),
    _of_containers(
        "a container's name must start with a letter",
        "c.name.matches('^[a-z][-a-z0-9]*$')",
        'not regex.match("^[a-z][-a-z0-9]*$", c.name)',
        "name",
        "1st",
    ),
    _never("hostNetwork"),  # Before the rule on host ports, which it sets.
    _never("hostPID"),
    _never("hostIPC"),
    _sets("limits", "memory"),
    _sets("requests", "cpu"),
    _of_containers(
        "a readiness probe is required",
        "has(c.readinessProbe)",
        "not c.readinessProbe",
        "readinessProbe",
        None,
    ),
    _of_containers(
        "privilege escalation must be off",
        "c.?securityContext.?allowPrivilegeEscalation.orValue(true) == false",
        "not c.securityContext.allowPrivilegeEscalation == false",
        "securityContext allowPrivilegeEscalation",
        True,
    ),
    _of_containers(
        "all capabilities must be dropped",
        "'ALL' in c.?securityContext.?capabilities.?drop.orValue([])",
        'not "ALL" in object.get(c, ["securityContext", "capabilities", "drop"], [])',
        "securityContext capabilities drop",
        ["NET_RAW"],
    ),
    _of_containers(
        "no capability may be added",
        "!c.?securityContext.?capabilities.?add.hasValue()",
        "c.securityContext.capabilities.add",
        "securityContext capabilities add",
        ["NET_ADMIN"],
    ),
    _of_containers(
        "host ports are not allowed",
        "!has(c.ports) || c.ports.all(p, !has(p.hostPort))",
        "some p in c.ports; p.hostPort",
        "ports 0 hostPort",
        8080,
    ),
    _of_containers(
        "ports must be above 1023",
        "!has(c.ports) || c.ports.all(p, p.containerPort > 1023)",
        "some p in c.ports; p.containerPort <= 1023",
        "ports 0 containerPort",
        80,
    ),
    _of_containers(
        "a password must come from a Secret",
        "!has(c.env) || c.env.all(e, !e.name.contains('PASSWORD') || has(e.valueFrom))",
        'some e in c.env; contains(e.name, "PASSWORD"); not e.valueFrom',
        "env 1 name",
        "ORDERS_PASSWORD",
    ),
    Rule(
        "hostPath volumes are not allowed",
        "!has(object.spec.volumes) || object.spec.volumes.all(v, !has(v.hostPath))",
        "some v in pod.spec.volumes; v.hostPath",
        "spec volumes",
        [{"name": "config", "hostPath": {"path": "/etc"}}],
    ),
    Rule(
        "runAsNonRoot is required",
        "object.spec.?securityContext.?runAsNonRoot.orValue(false) == true",
        "not pod.spec.securityContext.runAsNonRoot",
        "spec securityContext runAsNonRoot",
        False,
    ),
    Rule(
        "the name label is required",
        "has(object.metadata.labels) && 'app.kubernetes.io/name' in object.metadata.labels",
        'not pod.metadata.labels["app.kubernetes.io/name"]',
        "metadata labels app.kubernetes.io/name",
        None,
    ),
    Rule(
        "a Pod may not choose its node",
        "!has(object.spec.nodeName)",
        "pod.spec.nodeName",
        "spec nodeName",
        "node-1",
    ),
    Rule(
        "the grace period is at most 120 s",
        "object.spec.terminationGracePeriodSeconds <= 120",
        "pod.spec.terminationGracePeriodSeconds > 120",
        "spec terminationGracePeriodSeconds",
        600,
    ),
]

_REGO = """package system

pod := input.request.object

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

response := {"uid": input.request.uid, "allowed": true} if count(deny) == 0
else := {"uid": input.request.uid, "allowed": false, "status": {"message": concat(", ", deny)}}
"""


def as_webhook(rules):
    """For a route."""
    return {"name": "rules.example.com", "rules": [PODS], "validations": list(map(_validation, rules))}


def as_rego(rules):
    return _REGO + "".join(f'\ndeny contains "{each.message}" if {{ {each.rego} }}\n' for each in rules)


def as_policies(rules, namespace):
    """A ValidatingAdmissionPolicy for each rule, and its binding to the namespace."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    for number, rule in enumerate(rules):
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": f"rule-{number}"}}
        constraints = {"resourceRules": [PODS], "namespaceSelector": selector}
        policy = {"matchConstraints": constraints, "validations": [_validation(rule)]}
        binding = {"policyName": f"rule-{number}", "validationActions": ["Deny"]}
        yield head | {"kind": "ValidatingAdmissionPolicy", "spec": policy}
        yield head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}


def _validation(rule):
    return {"expression": rule.cel, "message": rule.message}
