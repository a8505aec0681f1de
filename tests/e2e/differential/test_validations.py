"""A webhook's `validations` beside a ValidatingAdmissionPolicy with the same fields.

Each case is a policy that selects the ConfigMaps with its own label. DIFFERENTIAL_SEED chooses other cases.
"""

import os
import re
from random import Random

import pytest

from tests.support.manifests import config_map, rule
from tests.support.tenant import Tenant
from tests.support.waiting import eventually

API = "/apis/admissionregistration.k8s.io/v1"
PARAMS = {"most": "3", "registry": "example.com/"}
DATA = {"size": "5", "image": "other.example/shop", "lines": "a\nb", "blank": "  ", "long": "x" * 5121}
ERROR = "object.data.missing == 'x'"


def checks(*validations, variables=None, **fields):
    named = [{"name": name, "expression": text} for name, text in (variables or {}).items()]
    validations = [{"expression": each} if isinstance(each, str) else each for each in validations]
    return {"validations": validations, **({"variables": named} if named else {}), **fields}


def false(**fields):
    return {"expression": "false", **fields}


def when(*expressions):
    return [{"name": f"c{n}", "expression": each} for n, each in enumerate(expressions)]


# Each with its native status code.
WRITTEN = {
    "passes": (checks("object.data.size == '5'", "oldObject == null"), 201),
    "no message": (checks("  object.data.size == '6'\n"), 422),
    "the first failure decides": (checks("true", false(message=" one "), false(reason="Forbidden")), 422),
    "Forbidden": (checks(false(reason="Forbidden")), 403),
    "RequestEntityTooLarge": (checks(false(reason="RequestEntityTooLarge")), 413),
    "a computed message": (checks(false(message="m", messageExpression="' size ' + object.data.size")), 422),
    **{
        f"a computed message that is {key}": (
            checks(false(message="m", messageExpression=f"'' + object.data.{key}")),
            422,
        )
        for key in ("lines", "blank", "long", "missing")
    },
    "neither message": (checks(false(messageExpression="'' + object.data.blank")), 422),
    "an error": (checks({"expression": ERROR, "reason": "Forbidden", "message": "m"}, "false"), 422),
    "an ignored error": (checks(ERROR, failurePolicy="Ignore"), 201),
    "a denial after an ignored error": (
        checks(ERROR, false(reason="Forbidden"), failurePolicy="Ignore"),
        403,
    ),
    "variables in order": (
        checks("variables.b == 11", variables={"a": "int(object.data.size)", "b": "variables.a * 2"}),
        422,
    ),
    "an unread variable": (checks("true || variables.bad", variables={"bad": ERROR}), 201),
    "a variable's error": (checks("variables.bad", variables={"bad": ERROR}), 422),
    "has a variable": (
        checks("has(variables.a) && variables.?a.orValue(1) == null", variables={"a": "dyn(null)"}),
        201,
    ),
    "has a variable that errs": (checks("has(variables.bad)", variables={"bad": ERROR}), 422),
    "an optional variable": (
        checks("variables.a.orValue('') == '5'", variables={"a": "object.data.?size"}),
        201,
    ),
    "a variable in a message": (
        checks(false(messageExpression="variables.m"), variables={"m": "'m' + object.kind"}),
        422,
    ),
    "a macro's own `variables`": (
        checks("[{'a': 2}].all(variables, variables.a == 2)", variables={"a": "1"}),
        201,
    ),
    "params": (checks(false(messageExpression="'most ' + params.data.most")), 422),
    "params in a condition": (checks("false", matchConditions=when("params.data.most == '4'")), 201),
    "a true condition": (checks("false", matchConditions=when("true")), 422),
    "a false condition beside an error": (checks("false", matchConditions=when(ERROR, "false")), 201),
    "a condition's error": (checks("true", matchConditions=when(ERROR)), 422),
    "a condition's ignored error": (
        checks("false", matchConditions=when(ERROR), failurePolicy="Ignore"),
        201,
    ),
    "no Namespace in a condition": (
        checks("false", matchConditions=when("namespaceObject.metadata.name != ''")),
        422,
    ),
    "the Namespace": (
        checks(
            "namespaceObject.metadata.name == request.namespace && namespaceObject.status.phase == 'Active'",
            "namespaceObject.spec.finalizers == ['kubernetes']",
            "!has(namespaceObject.metadata.deletionTimestamp)",
            "has(namespaceObject.metadata.creationTimestamp) && !has(namespaceObject.metadata.generateName)",
            false(
                messageExpression="namespaceObject.metadata.labels.tier + "
                "namespaceObject.metadata.annotations.owner"
            ),
        ),
        422,
    ),
    "the request": (
        checks(
            false(
                messageExpression="request.operation + request.userInfo.username + request.resource.resource"
            )
        ),
        422,
    ),
    "a warning for each": (
        checks(false(message="one"), ERROR, false(message="two"), enforcement="Warn"),
        201,
    ),
    "no warning for an ignored error": (checks(ERROR, enforcement="Warn", failurePolicy="Ignore"), 201),
    "audit": (checks("false", enforcement="Audit"), 201),
}


def generated(random):
    """Every variable and validation is true, false or an error, and may read the variables before it."""
    names = []

    def boolean():
        atoms = ["true", "true", "false", ERROR, "int(object.data.size) > int(params.data.most)"]
        atoms += [form.format(f"variables.{each}") for each in names for form in ("{}", "!{}", "has({})")]
        return f" {random.choice(['&&', '||', '=='])} ".join(f"({each})" for each in random.sample(atoms, 2))

    def validation(number):
        texts = ["'' + object.data.image", "'' + object.data.lines", f"string({boolean()})"]
        fields = {"message": f"m{number}", "messageExpression": random.choice(texts), "reason": "Forbidden"}
        return {"expression": boolean(), **dict(random.sample(sorted(fields.items()), random.randint(0, 3)))}

    conditions, variables = when(*(boolean() for _ in range(random.choice([0, 0, 1])))), {}
    for number in range(random.randint(0, 3)):
        variables[f"v{number}"] = boolean()
        names.append(f"v{number}")
    return checks(
        *map(validation, range(random.randint(1, 3))),
        variables=variables,
        matchConditions=conditions,
        failurePolicy=random.choice(["Fail", "Ignore"]),
        enforcement=random.choice(["Deny", "Deny", "Warn"]),
    )


_RANDOM = Random(os.environ.get("DIFFERENTIAL_SEED") or "1")
CASES = {name: fields for name, (fields, _) in WRITTEN.items()}
CASES |= {f"generated {number}": generated(_RANDOM) for number in range(60)}


def write(tenant, name):
    """The status code, the reason, the message and the warnings, without the words around them."""
    manifest = config_map(labels={"case": str([*CASES].index(name))}, data=DATA)
    answer = tenant.create(manifest, "?dryRun=All")
    own_words = (
        r"(?s)^.*?(with binding '[^']*'( denied request)?|of route \S+)(: \S+\]\.expression has no value)?: "
    )
    warnings = [re.sub(own_words, "", each) for each in answer.warnings]
    if answer.status == 201:
        return 201, None, None, warnings
    return answer.status, answer.json["reason"], re.sub(own_words, "", answer.message), warnings


def register(tenant, number, fields):
    name, selector = f"{tenant.namespace}-{number}", {"matchLabels": {"case": str(number)}}
    spec = {key: value for key, value in fields.items() if key != "enforcement"}
    spec["matchConstraints"] = {"resourceRules": [rule()], "objectSelector": selector}
    spec["paramKind"] = {"apiVersion": "v1", "kind": "ConfigMap"}
    binding = {
        "policyName": name,
        "validationActions": [fields.get("enforcement", "Deny")],
        "paramRef": {"name": "params", "namespace": tenant.namespace, "parameterNotFoundAction": "Deny"},
        "matchResources": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}
        },
    }
    for resource, body in (("policies", spec), ("policybindings", binding)):
        metadata = {"name": name, "labels": {"test": tenant.namespace}}
        tenant.api.post(f"{API}/validatingadmission{resource}", {"metadata": metadata, "spec": body}).ok()


@pytest.fixture(scope="module")
def sides(cluster, shared_proxy, native_params):
    with Tenant(cluster) as native, Tenant(cluster) as routed:
        for tenant in (native, routed):
            metadata = {"labels": {"tier": "gold"}, "annotations": {"owner": "shop"}}
            tenant.api.patch(f"/api/v1/namespaces/{tenant.namespace}", {"metadata": metadata}).ok()
        native.create(config_map("params", data=PARAMS)).ok()
        hooks = []
        try:
            for number, fields in enumerate([*CASES.values(), checks("false")]):
                register(native, number, fields)
                selector = {"matchLabels": {"case": str(number)}}
                own = {"name": f"case-{number}", "rules": [rule()], "objectSelector": selector}
                hooks.append({**own, "params": {"data": PARAMS}, **fields})
            for start in range(0, len(hooks), 64):
                routed.route(f"route-{start}", backend=False, validating=hooks[start : start + 64])
            last = config_map(labels={"case": str(len(CASES))})
            eventually(lambda: "failed expression" in native.create(last, "?dryRun=All").text)
            yield native, routed
        finally:
            for resource in ("policybindings", "policies"):
                native.api.delete(
                    f"{API}/validatingadmission{resource}?labelSelector=test={native.namespace}"
                )


@pytest.mark.parametrize("name", CASES)
def test_the_code_the_message_and_the_warnings_are_the_native_ones(sides, name):
    native, routed = (write(side, name) for side in sides)
    assert routed == native
    assert name not in WRITTEN or native[0] == WRITTEN[name][1]
